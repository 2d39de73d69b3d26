"""Serializes a module as jaxlib does before it calls the plugin."""

import functools

import jax
from jax.extend.mlir import serialize_portable_artifact
from jax.extend.mlir.dialects import stablehlo


@functools.cache
def _version() -> str:
    """The older of jaxlib's StableHLO and the plugin's."""
    plugin = ".".join(map(str, jax.devices("qnn")[0].client.stablehlo_current_version))
    return stablehlo.get_smaller_version(stablehlo.get_current_version(), plugin)


def serialize(module: str | bytes) -> bytes:
    return serialize_portable_artifact(module, _version(), True)
