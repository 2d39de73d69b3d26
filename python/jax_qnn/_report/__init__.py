"""The report behind explain, profile and compare: its data, what follows from them, and how they are shown."""

from jax_qnn._report.chips import ChipComparison
from jax_qnn._report.records import Finding, Graph, Layer, Suggestion
from jax_qnn._report.report import Report

__all__ = ["ChipComparison", "Finding", "Graph", "Layer", "Report", "Suggestion"]
