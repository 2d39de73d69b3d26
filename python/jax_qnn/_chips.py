"""The plugin's table of chips."""

import dataclasses
import itertools
import os
from ctypes import c_void_p

from jax_qnn import _native


@dataclasses.dataclass(frozen=True)
class Chip:
    """One name of a chip, with its figures. src/target/chips.h describes them."""

    part: str
    sold_as: str | None
    id: int
    hexagon: int
    vtcm_mb: int
    hvx_threads: int
    has_floats: bool
    has_cost_model: bool


def _copy(address: int) -> Chip:
    row = _native.Chip.from_address(address)
    sold_as = row.marketing.decode() if row.marketing else None
    return Chip(
        row.name.decode(), sold_as, row.id, row.arch, row.vtcm_mb, row.hvx_threads, row.has_floats, row.has_cost_model
    )


def all_chips() -> list[Chip]:
    """A row for each name, so an id may come several times."""
    addresses = map(_native.extension().chip_at, itertools.count())
    return [_copy(address) for address in itertools.takewhile(bool, addresses)]


def find_chip(soc: str | int) -> Chip:
    """The chip that the option `soc` means. Raises ValueError if there is none."""
    address = c_void_p()
    _native.check(_native.extension().find_chip(os.fsencode(str(soc)), address), ValueError)
    return _copy(address.value or 0)
