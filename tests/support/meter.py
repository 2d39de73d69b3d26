"""Count what a client of QNN really runs on the NPU, and what Qualcomm's cost model says that it costs.

    meter = Meter()  # before JAX starts its backends
    with meter.watch() as seen:
        f(x).block_until_ready()
    seen.launches, seen.cycles

Cycles are estimates, which the HTP compiler makes for a few chips only. SA8255 (Hexagon v73, as in the X Elite) is one.
Child processes inherit the meter, and are counted too.
"""

import atexit
import collections
import contextlib
import dataclasses
import importlib.util
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SOC_NAME, SOC_ID = "SA8255", 52
LIBRARY = "libQnnHtp.so"
COSTS = ("cycles", "read", "spill", "uncosted")
FAULTS = ("corrupt", "fail launch", "fail load", "fail compile", "crash compile", "hang compile", "bloat compile")


@dataclasses.dataclass
class Seen:
    """What happened inside a `watch`. It is filled in when the block ends."""

    compiles: int = 0  # graphs finalized, with those that were only priced
    compiled_cycles: list[int] = dataclasses.field(default_factory=list)  # of each of those
    loads: int = 0  # context binaries loaded
    launches: int = 0  # those that succeeded; the next six are summed over them
    cycles: int = 0
    read: int = 0  # bytes from DDR
    spill: int = 0  # bytes that did not fit in VTCM
    uncosted: int = 0  # kernels that the cost model counts as free
    ops: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # by their QNN names
    simulator_seconds: float = 0.0
    load_seconds: float = 0.0  # QNN's, and a part of `host_seconds`
    host_seconds: float = 0.0  # the rest of the wall time


class Meter:
    """Builds meter.c, and points the plugin at it through the environment."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="qnn-meter-"))
        atexit.register(shutil.rmtree, self.folder, ignore_errors=True)
        self.library = self.folder / LIBRARY
        self._build()
        self._log = self.folder / "log"
        self._log.touch()
        self._bytes_read = 0
        self._watching: list[Seen] = []
        # A graph is a dict of its ops and costs. Contexts and binaries hold graphs by name.
        self._graphs: dict[tuple[int, str], dict[str, Any]] = {}
        self._contexts: dict[tuple[int, str], dict[str, Any]] = {}
        self._binaries: dict[int, dict[str, Any]] = {}
        self._uncosted_by_cycles: dict[int, int] = {}
        os.environ.update(
            QNN_METER=str(self.folder),
            JAX_QNN_LIBRARY_DIR=str(self.folder),
            JAX_QNN_SOC=SOC_NAME,
            JAX_QNN_CACHE_DIR=str(self.folder / "cache"),  # a graph from an older cache would have no known cost
        )

    @contextlib.contextmanager
    def watch(self) -> Iterator[Seen]:
        """Count what happens in the block. Dispatch is asynchronous, so wait for the results inside it."""
        self._catch_up()
        seen = Seen()
        self._watching.append(seen)
        start = time.perf_counter()
        try:
            yield seen
        finally:
            seconds = time.perf_counter() - start
            self._catch_up()
            self._watching.pop()
            seen.host_seconds = seconds - seen.simulator_seconds

    @contextlib.contextmanager
    def fault(self, name: str) -> Iterator[None]:
        """Make QNN misbehave in the block: one of FAULTS, or "refuse " and an op, such as "refuse Softmax".

        "corrupt" negates every float that a launch returns. Under "idle", a launch sleeps for 3 ms and returns zeros.
        """
        if name not in (*FAULTS, "idle") and not name.startswith("refuse "):
            raise ValueError(f"unknown fault {name!r}")
        file = self.folder / "fault"
        file.write_text(name)
        try:
            yield
        finally:
            file.unlink()

    def uncosted_kernels(self, cycles: int) -> int:
        """Return those of the last graph that was priced at `cycles`."""
        self._catch_up()
        return self._uncosted_by_cycles[cycles]

    def _build(self) -> None:
        wheel = importlib.util.find_spec("onnxruntime_qnn")
        if not wheel or not wheel.origin:
            raise ModuleNotFoundError("the meter needs Qualcomm's libraries: pip install onnxruntime-qnn")
        for real in Path(wheel.origin).parent.glob("*.so"):
            (self.folder / ("real" if real.name == LIBRARY else real.name)).symlink_to(real)
        source = Path(__file__).with_name("meter.c")
        flags = ["-O1", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{source.parents[2] / 'src'}"]
        flags.append(f"-Wl,-soname,{LIBRARY}")  # for a client that asks for it by name alone, as Genie does
        subprocess.run(["cc", *flags, source, "-o", self.library, "-ldl"], check=True)

    def _catch_up(self) -> None:
        """Read only the lines that are new, and complete."""
        with self._log.open("rb") as log:
            log.seek(self._bytes_read)
            for line in log:
                if line.endswith(b"\n"):
                    self._bytes_read += len(line)
                    event = json.loads(line)
                    graph = self._follow(event)
                    for seen in self._watching:
                        _count(seen, event, graph)

    def _follow(self, event: dict[str, Any]) -> dict[str, Any]:
        """Return the event's graph, which may have come from another process inside a context binary."""
        graph, context = (event["pid"], event.get("graph", "")), (event["pid"], event.get("context", ""))
        match event["call"]:
            case "open":
                self._contexts[context] = {}
            case "create":
                self._graphs[graph] = self._contexts[context][event["name"]] = {"ops": collections.Counter()}
            case "add":
                self._graphs[graph]["ops"][event["op"]] += 1
            case "finalize" if event["cycles"]:
                self._graphs[graph].update(event)
                self._uncosted_by_cycles[event["cycles"]] = event["uncosted"]
            case "save":
                self._binaries[event["binary"]] = dict(self._contexts[context])
            case "load":
                self._contexts[context] = self._binaries.get(event["binary"], {})
            case "retrieve":
                self._graphs[graph] = self._contexts[context].get(event["name"], {})
        return self._graphs.get(graph, {})


def _count(seen: Seen, event: dict[str, Any], graph: dict[str, Any]) -> None:
    seen.compiles += event["call"] == "finalize"
    if event["call"] == "finalize" and event["cycles"]:
        seen.compiled_cycles.append(event["cycles"])
    if event["call"] == "load":
        seen.loads += 1
        seen.load_seconds += event["seconds"]
    if event["call"] == "execute":
        seen.launches += 1
        seen.simulator_seconds += event["seconds"]
        seen.ops.update(graph.get("ops", {}))
        for cost in COSTS:
            setattr(seen, cost, getattr(seen, cost) + graph.get(cost, 0))
