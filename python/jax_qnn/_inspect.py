"""Has the plugin report on one call."""

import enum
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_void_p
from typing import Any

import jax

from jax_qnn import _native
from jax_qnn._capture import capture, name_of
from jax_qnn._report import Report
from jax_qnn._spinner import spinner


class Kind(enum.IntEnum):
    """As ReportKind in src/report/report.h."""

    EXPLAINING = 0
    PROFILING = 1
    COMPARING = 2
    PRICING = 3
    """As explaining, with cycles only for whole graphs, which spares a compile for each layer."""


def report_on(kind: Kind, f: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> Report:
    chip = f" for {options['soc']}" if options.get("soc") else ""
    with spinner(f"{kind.name.capitalize()} {name_of(f)}{chip}"):
        work = c_void_p()
        _native.check(_native.extension().report(capture(f, args, options).handle, kind, work))
        return Report.from_json(_native.text_of(work.value, jax.errors.JaxRuntimeError))
