"""Which schemes a chip can run."""

import numpy as np

from jax_qnn._explain import explain
from jax_qnn._quantize.schemes import SCHEMES


def _float_refusal(soc: str | int | None) -> str | None:
    """Why the chip's NPU takes no floats, in the plugin's words; None if it does take them."""
    if soc is None:
        return None
    square = np.eye(2, dtype=np.float32)
    report = explain(lambda x: -x, square, soc=soc, placement="all", tune="off")
    return report.host_ops[0].reason if report.host_ops else None


def schemes_for(soc: str | int | None, scheme: str) -> list[str]:
    """Those that the chip runs, of which `scheme` must be one."""
    refusal = _float_refusal(soc)
    if refusal and not SCHEMES[scheme].activation_bits:
        raise ValueError(f"the scheme {scheme} keeps activations in floats, but {refusal}")
    return [name for name, each in SCHEMES.items() if each.activation_bits or not refusal]
