"""Which schemes a chip can run."""

from jax_qnn._chips import find_chip
from jax_qnn._quantize.schemes import AUTO, SCHEMES


def schemes_for(soc: str | int | None, scheme: str) -> list[str]:
    """Those that the chip runs, of which `scheme` must be one."""
    chip = None if soc is None else find_chip(soc)
    if chip is None or chip.has_floats:
        return list(SCHEMES)
    allowed = [name for name, each in SCHEMES.items() if each.activation_bits]
    if scheme not in (*allowed, AUTO):
        raise ValueError(
            f"the scheme {scheme} keeps activations in floats, but {chip.part} (Hexagon v{chip.hexagon}) takes no "
            f"floats, so it needs quantized activations as well as weights: one of {', '.join(allowed)}"
        )
    return allowed
