"""Keeps this package's own frames out of the source lines that errors and reports give."""

import os
from pathlib import Path

from jax._src import source_info_util


def install() -> None:
    source_info_util.register_exclusion(f"{Path(__file__).parent.parent}{os.sep}")
