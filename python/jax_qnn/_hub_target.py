"""Picks the device and the QAIRT version of an AI Hub job, so that a job which cannot work fails before its upload."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_HEXAGON = "hexagon:v"
_TAKES_FLOATS = "htp-supports-fp16:true"


def find_devices(client: Any, device: Any) -> list[Any]:
    """Those that `device` may stand for, with all their attributes."""
    found = list(client.get_devices(name=device.name, os=device.os, attributes=device.attributes))
    if not found:
        raise ValueError(f"AI Hub has no device like {device}; `qai-hub list-devices` shows those that it has")
    return found


def _misfit(device: Any, description: Mapping[str, Any], format: str) -> str | None:
    """Why the device cannot run the export. One whose NPU is not described gets the benefit of the doubt."""
    hexagon = next((each.removeprefix(_HEXAGON) for each in device.attributes if each.startswith(_HEXAGON)), None)
    if hexagon is None:
        return None
    chip = description["chip"]
    if format == "context" and hexagon != str(chip["hexagon"]):
        chipsets = [each.removeprefix("chipset:") for each in device.attributes if each.startswith("chipset:")]
        return (
            f"soc is {chip['soc']}, a Hexagon v{chip['hexagon']}, but {device.name} has a Hexagon v{hexagon}. "
            f"Set soc to that device's chip{': ' if chipsets else ''}{', '.join(chipsets)}"
        )
    layers = [layer for function in description["functions"] for layer in function["report"]["layers"]]
    uses_floats = any((layer.get("used_dtype") or "").startswith("float") for layer in layers)
    if uses_floats and _TAKES_FLOATS not in device.attributes:
        return (
            f"the NPU of {device.name} takes no floats, and the function has some. Set soc to that device's chip, and "
            'use jax_qnn.quantize with the scheme "w8a8" or "w8a16"'
        )
    return None


def choose_device(asked: Any, found: Sequence[Any], description: Mapping[str, Any], format: str) -> Any:
    """`asked`, which leaves the choice to AI Hub, unless only some of the devices that it stands for will do."""
    fitting = [device for device in found if not _misfit(device, description, format)]
    if not fitting:
        raise ValueError(_misfit(found[-1], description, format))
    return asked if len(fitting) == len(found) else fitting[-1]


def _release(version: str) -> tuple[int, ...]:
    """(2, 51) from "2.51" or "v2.51.0.260929181845"."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def with_qairt_version(hub_options: str, frameworks: Sequence[Any], ours: str, format: str) -> str:
    """Adds the oldest version that is as new as ours, since a runtime refuses a context binary from a later one."""
    if "--qairt_version" in hub_options:
        return hub_options
    offered = sorted((each.api_version for each in frameworks if each.name.upper() == "QAIRT"), key=_release)
    new_enough = [version for version in offered if _release(version) >= _release(ours)]
    if not new_enough and format == "context":
        raise RuntimeError(
            f"the binary is from QAIRT {ours}, which no older runtime loads, and AI Hub offers only "
            f'{", ".join(offered) or "other frameworks"}. Use format="dlc", or set library_dir to an SDK that it offers'
        )
    if not offered:
        return hub_options
    return f"{hub_options} --qairt_version {new_enough[0] if new_enough else offered[-1]}".strip()
