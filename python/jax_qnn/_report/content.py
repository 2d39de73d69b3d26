"""What a report says in words, whether to a terminal or to a browser."""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jax_qnn._report.modules import Module
from jax_qnn._report.records import Finding, Graph, Suggestion
from jax_qnn._report.tables import module_label
from jax_qnn._report.wording import count, duration, error, listed, milliseconds, percent

if TYPE_CHECKING:
    from jax_qnn._report.report import Report

SPLITS = "Splits between NPU graphs"

_MOST_NAMED = 4
_NAMES_THAT_SAY_NOTHING = ("", "apply", "call", "main")


def _total(graphs: Sequence[Graph], field: str) -> float | None:
    figures = [getattr(graph, field) for graph in graphs]
    return None if not figures or None in figures else float(sum(figures))


def name_of(report: "Report") -> str:
    """A lambda goes by the outermost module that has nearly all its layers, if there is one."""
    name, root = (report.name or "").removeprefix("jit_"), report.modules
    if name not in _NAMES_THAT_SAY_NOTHING and not name.startswith("_"):
        return name
    main = [child for child in root.children if child.children and child.cost > 0.9 * root.cost]
    name = (root.name or (main[0].name if main else "")).partition("/")[0]
    return "" if name.startswith("(") else name


def headline(report: "Report") -> str:
    target = f"for {report.soc}" if report.backend == "htp" else f"on QNN's {report.backend.upper()} backend"
    graphs = count(report.graphs, "NPU graph" if report.backend == "htp" else "graph")
    name = name_of(report)
    return f"{name + ': ' if name else ''}{graphs} {target}, {count(len(report.host_ops), 'op')} on the host"


def _expected_times(report: "Report") -> Iterator[str]:
    if not (times := report.chip_times):
        return
    figures = [
        f"{t.chip} {milliseconds(t.milliseconds)} +-{t.spread:.0%}{'*' if t.is_extrapolated else ''}" for t in times
    ]
    yield f"Estimated time, by a fit to published ones: {', '.join(figures)}"
    if any(time.is_extrapolated for time in times):
        yield "* By the fit for another precision, so the error may be larger"


def _frozen(names: Sequence[str]) -> str:
    """The arrays of one argument are counted, not listed. Earlier versions numbered the closed-over ones."""
    stems = (re.sub(r"^(closed-over|argument \d).*", "what it closes over", name) for name in names)
    counts = collections.Counter(re.split(r"[\[.]", stem)[0] for stem in stems)
    parts = [f"{stem} ({count(number, 'array')})" for stem, number in counts.items()]
    return f"Frozen as weights: {listed(parts, _MOST_NAMED)}"


def costliest_modules(root: Module) -> list[Module]:
    """The costliest child, its costliest child, and so on, while they are a fair part of the whole."""
    chain: list[Module] = []
    least = 0.15 * root.cost
    while root.cost and root.children:
        root = max(root.children, key=lambda child: child.cost)
        if chain and root.cost < least:
            break
        chain.append(root)
    return chain


def _costliest(root: Module) -> Iterator[str]:
    if chain := costliest_modules(root):
        yield "Costliest: " + " > ".join(f"{module_label(each)} {percent(each.cost / root.cost)}" for each in chain)


def _quantization(scheme: str, errors: Mapping[str, float], float_cycles: int | None, **_: Any) -> str:
    worst = max(errors, key=errors.__getitem__, default=None)
    accuracy = (
        f"{worst} was {errors[worst]:.2%} off the float function's on the samples" if worst else "no error was measured"
    )
    return f"Quantized as {scheme}: {accuracy}" + (
        f"; untuned floats take {float_cycles:,} cycles" if float_cycles else ""
    )


def summary(report: "Report") -> Iterator[str]:
    graphs = report.graph_details
    if report.cycles is not None:
        proxy = "" if report.cost_soc == report.soc else f", a proxy standing in for {report.soc}"
        yield f"{report.cycles:,} cycles: an estimate by Qualcomm's cost model of {report.cost_soc}{proxy}"
        yield from _expected_times(report)
        if any(layer.graph is not None and layer.parent is not None for layer in report.layers):
            yield "These count one launch of each graph, but some are in a loop or a branch"
    elif graphs:
        yield "No estimate of cycles: there is no cost model for this target"
    if (on_npu := _total(graphs, "measured_microseconds")) is not None:
        yield f"{duration(on_npu)} measured on {report.measured_on or 'the NPU'}, for one launch of each graph"
    if (launches := _total(graphs, "launch_microseconds")) is not None:
        yield f"{duration(launches)} measured for a call's launches, by the host's clock"
    if (simulated := _total(graphs, "simulator_microseconds")) is not None:
        yield f"No NPU time was measured: the simulator took {duration(simulated)}, which says nothing of a device"
    if report.host_microseconds is not None:
        yield f"{duration(report.host_microseconds)} measured for a call's steps on the host"
    if any(graph.is_out_of_range for graph in graphs):
        yield "These arguments take a graph out of the NPU's range, so a call rescales it or runs it on the host"
    if report.has_stray_nans:
        yield "As planned, a result has NaN or inf where the host has none, so a call moves an op to the host"
    elif errors := [each for each in (report.error, *(graph.error for graph in graphs)) if each is not None]:
        where = "simulator" if report.is_simulated else "device"
        yield f"Error {error(max(errors))} of the largest magnitude, measured on the {where} against the host"
    if report.quantization:
        yield _quantization(**report.quantization)
    if report.slowdown:
        yield report.slowdown
    yield from _costliest(report.modules)
    if report.frozen:
        yield _frozen(report.frozen)


def _priced(trial: Suggestion, cycles: int | None) -> str:
    return f"{trial.what}: {trial.cycles:,} cycles" + (f", {trial.cycles / cycles:.2f}x" if cycles else "")


def advice(report: "Report") -> Iterator[str]:
    if report.trials is None:
        if report.cycles is not None and not report.measured_on:
            yield "To have quantizing, freezing, padding and tuning priced, pass advise=True, or --advise."
        return
    yield from (_priced(trial, report.cycles) for trial in report.suggestions)
    if losers := [f"{trial.what} ({trial.cycles:,})" for trial in report.trials if not trial.is_gain]:
        yield f"Priced, with no clear gain: {'; '.join(losers)}"
    if not report.trials:
        yield "There was nothing to price."


def sections(report: "Report") -> dict[str, list[Finding]]:
    splits = report.splits
    causes = {i for split in splits for i in split.layers}
    found = {
        SPLITS: splits,
        "Changes since the first call": [Finding(change, "") for change in report.changes],
        "On the host": [finding for finding in report.host_findings if causes.isdisjoint(finding.layers)],
        "Precision": report.precision_losses,
        "Memory": report.memory_findings,
    }
    return {title: findings for title, findings in found.items() if findings}
