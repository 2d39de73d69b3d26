"""The data of a report. A figure that was not found out is None."""

import dataclasses
from collections.abc import Sequence

CYCLES_PER_MICROSECOND = 1500
"""The clock that Qualcomm's cost model assumes."""

MOST_MAPPED_BYTES = 3_500_000_000
"""Of weights. A session of the NPU maps 3.75 GB, and needs some of that for its arrays."""


def _microseconds(cycles: int | None) -> float | None:
    return None if cycles is None else cycles / CYCLES_PER_MICROSECOND


@dataclasses.dataclass(frozen=True)
class Graph:
    """One NPU graph. Up to `spelling`, the figures are estimates of Qualcomm's compiler for one launch.

    `spelling` is its schedule: the answer that the tuner chose for each question.
    """

    cycles: int | None = None
    cycles_low: int | None = None
    cycles_high: int | None = None
    read_bytes: int = 0
    write_bytes: int = 0
    spill_bytes: int = 0
    fill_bytes: int = 0
    weight_bytes: int = 0
    uncosted_kernels: int = 0
    multiply_adds: int = 0
    spelling: str = ""

    launches: int | None = None
    """In one call."""
    launch_microseconds: float | None = None
    """Measured by the host's clock, for all those launches. Never set on the simulator."""
    simulator_microseconds: float | None = None
    """The same on the simulator, which says nothing about the NPU's speed."""
    measured_cycles: int | None = None
    measured_microseconds: float | None = None
    """Of one launch, by the device's own count."""

    error: float | None = None
    """The largest difference from the host, over the largest magnitude, of the worst result."""
    is_out_of_range: bool = False
    """The arguments of `compare` took it out of the NPU's range, so it has no `error`."""

    @property
    def microseconds(self) -> float | None:
        return _microseconds(self.cycles)

    @property
    def microseconds_low(self) -> float | None:
        return _microseconds(self.cycles_low)

    @property
    def microseconds_high(self) -> float | None:
        return _microseconds(self.cycles_high)

    @property
    def ddr_bytes(self) -> int:
        """All that moves to and from main memory."""
        return self.read_bytes + self.write_bytes + self.spill_bytes + self.fill_bytes

    @property
    def fits(self) -> bool:
        """Whether its intermediate values stay in on-chip memory, and its weights can be mapped."""
        return not self.spill_bytes and self.weight_bytes <= MOST_MAPPED_BYTES


@dataclasses.dataclass(frozen=True)
class Layer:
    """One op of the program. It runs in NPU graph number `graph`, or else on the host for `reason`."""

    op: str
    dtype: str = ""
    """The type that the program asked for."""
    shape: Sequence[int] = ()
    file: str | None = None
    line: int = 0
    scope: str | None = None
    inputs: Sequence[int] = ()
    """The positions of the layers whose results it reads."""
    graph: int | None = None
    reason: str | None = None

    qnn_ops: Sequence[str] = ()
    used_dtype: str | None = None
    weight_dtype: str | None = None
    weight_peak: float | None = None
    weight_bytes: int | None = None
    compiled_weight_bytes: int | None = None
    """What the compiled layer reads of them."""

    cycles: int | None = None
    """Estimated for the layer as a graph of its own, which reads and writes main memory."""
    uncosted_kernels: int = 0
    is_fused: bool = False
    """Its cycles are part of those of the layer before."""

    microseconds: float | None = None
    """Measured: on the host by `profile`, or on a device by AI Hub."""
    measured_cycles: int | None = None
    compute_unit: str | None = None
    """Where AI Hub says that it ran."""

    error: float | None = None
    """Against the host, with all that has built up since the graph's inputs."""
    own_error: float | None = None
    """The same when the host is given the NPU's operands."""
    peak: float | None = None
    """The largest magnitude of its result."""
    has_widened_weights: bool = False
    """The program holds them as integers, and the graph as float16."""

    function: str | None = None
    """The one that holds `line`."""
    parent: int | None = None
    """The position of the loop or the branch that holds it."""
    reason_code: str | None = None
    """Names the kind of `reason`, as "no_kernel" does. It is "refused" where Qualcomm's compiler gave the reason."""
    multiply_adds: int = 0
    has_kernel: bool = False
    """One of its `qnn_ops` does more than to reshape or to cast."""
    is_depthwise: bool = False

    @property
    def source(self) -> str:
        """Such as "/home/me/model.py:41"."""
        return f"{self.file}:{self.line}" if self.file else "unknown"

    @property
    def type(self) -> str:
        """Such as "float32[128,512]"."""
        return f"{self.dtype}[{','.join(map(str, self.shape))}]" if self.dtype else ""


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something that deserves attention, and what to do about it."""

    what: str
    advice: str
    layers: Sequence[int] = ()
    """Positions in the report's layers."""
    code: str = ""
    """Names its kind, for programs to tell findings apart. For ops on the host it is their `reason_code`."""
    module: str = ""
    """The path of the module that it is about, if there is one."""


@dataclasses.dataclass(frozen=True)
class Suggestion:
    """A change to the function or its options, which was compiled and priced."""

    code: str
    """One of "quantize", "floats", "freeze", "pad", "vtcm" and "tune"."""
    what: str
    cycles: int
    """What `Report.cycles` would be."""
    is_gain: bool
    """It is at least 5% cheaper, counting launches and uncosted kernels, and leaves no more products to the host."""
