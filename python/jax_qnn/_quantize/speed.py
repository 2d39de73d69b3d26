"""Asks Qualcomm's cost model what a choice of schemes takes."""

import math
from typing import Any

from jax_qnn._inspect import Kind, report_on
from jax_qnn._quantize.model import Leaves
from jax_qnn._quantize.rounding import Rounding
from jax_qnn._quantize.schemes import Schemes
from jax_qnn._report import Report

CYCLES_PER_UNCOSTED_KERNEL = 2000  # as the tuner counts them
_CYCLES_PER_LAUNCH = 300_000


def charged_cycles(report: Report) -> float:
    """With the kernels that the cost model counts as free."""
    uncosted = sum(graph.uncosted_kernels for graph in report.graph_details)
    return math.inf if report.cycles is None else report.cycles + CYCLES_PER_UNCOSTED_KERNEL * uncosted


def products_on_host(report: Report) -> int:
    return sum(layer.op in ("dot_general", "convolution", "attention") for layer in report.host_ops)


def price_of_schemes(rounding: Rounding, leaves: Leaves, soc: str | int | None, schemes: Schemes) -> Any:
    """What sorts first is best. Work that is left to the host is no gain."""
    changes = rounding.changes(schemes)
    options = {"soc": soc, "placement": "all", "tune": "off", "verify": "off", "frozen_argnums": ()}
    report = report_on(Kind.PRICING, lambda *inputs: rounding.model.run(inputs, changes), leaves, options)
    return products_on_host(report), charged_cycles(report) + _CYCLES_PER_LAUNCH * report.graphs
