"""The report by module: its tree, its size on a terminal, its splits, and its estimates of time."""

import dataclasses
import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from jax_qnn._report import host_advice, silicon
from support.on_npu import normal, weights

X, W, WIDE = normal(0, 64, 256), weights(1, 256, 256), weights(2, 256, 2048)


def tower(x, blocks=6, between=lambda x: x):
    with jax.named_scope("tower"):
        for number in range(blocks):
            with jax.named_scope(f"block_{number}"):
                with jax.named_scope("mix"):
                    x = jnp.tanh(x @ weights(number, 256, 256))
                with jax.named_scope("rank"):
                    x = between(x)
        with jax.named_scope("head"):
            return x @ WIDE


def explain(f, *args, **options):
    return jax_qnn.explain(f, *args, tune="off", **options)


def by_path(report):
    return {module.path: module for module in report.modules.walk()}


def check_fits(report):
    lines = str(report).splitlines()
    assert len(lines) <= 60 and max(map(len, lines)) <= 120


@pytest.fixture(scope="module")
def report():
    return explain(lambda x: tower(x), X)


def test_repeats_are_one_module_and_the_shares_add_up(report):
    blocks, head = report.modules.children
    assert (blocks.name, blocks.repeats, head.name, head.repeats) == ("block_0..5/mix", 6, "head", 1)
    assert blocks.cost + head.cost == pytest.approx(report.cycles) == sum(report.layer_cycles)
    assert re.search(r"^block_0..5/mix x6 +[\d,]+ +\d+% +float16 +graph 0 +12 +test_modules.py:\d+$", str(report), re.M)


def test_a_lambda_goes_by_its_module_and_closed_over_weights_by_their_types(report):
    assert str(report).startswith("tower: 1 NPU graph") and "argument" not in str(report)
    assert "closed-over float32[256, 2048]" in report.frozen


def test_a_share_is_near_what_leaving_the_module_out_saves(report):
    saved = report.cycles - explain(lambda x: tower(x, blocks=0), X).cycles
    assert by_path(report)["tower/block_0..5/mix"].cost == pytest.approx(saved, abs=0.15 * report.cycles)


def test_blocks_of_other_sizes_are_not_repeats():
    def f(x):
        for number, w in enumerate([W, W.T, WIDE]):
            with jax.named_scope(f"Dense_{number}"):
                x = jnp.tanh(x @ w)
        return x

    assert [(each.name, each.repeats) for each in explain(f, X).modules.children] == [("Dense_0..1", 2), ("Dense_2", 1)]


def project(x, w):
    return x @ w


def test_without_scopes_the_functions_are_the_modules():
    report = explain(lambda x: jnp.tanh(project(jnp.tanh(project(x, W)), WIDE)), X)
    assert [report.layers[i].op for i in by_path(report)["project"].layers] == ["dot_general"] * 2


def test_a_gradient_has_its_backward_pass_apart():
    report = explain(jax.grad(lambda x: jnp.tanh(tower(x, 2)).sum()), X)
    assert {"tower/head", "(backward)/tower/head"} <= set(by_path(report))


def test_a_loop_is_one_row_where_it_runs_and_splits_the_graph_once():
    def settle(x):
        with jax.named_scope("settle"):
            return lax.while_loop(lambda y: y.max() > 0.1, lambda y: jnp.sin(y) / 2, x)

    report = explain(lambda x: tower(x, 1, settle), X)
    names = [each.name for each in by_path(report)["tower/block_0"].children]
    assert names == ["mix", "rank/settle/(loop)"]
    (loop,) = [i for i, layer in enumerate(report.layers) if layer.op == "while"]
    assert {layer.parent for layer in report.layers if layer.op == "sine"} == {loop}
    assert [split.layers for split in report.splits] == [[loop]]
    assert "sine" not in str(report).partition("\ngraph ")[0]


def test_a_graph_in_a_loop_is_shown_there_and_counted_once():
    report = explain(lambda x: lax.while_loop(lambda y: y.max() > 0.1, lambda y: jnp.tanh(y @ W), x), X)
    assert [(each.name, round(each.cost)) for each in report.modules.children] == [("(loop)", report.cycles)]
    assert "count one launch of each graph" in str(report)


def test_among_many_unlike_layers_the_small_ones_have_a_share_without_a_price():
    widths = range(256, 256 + 4 * 61, 4)

    def f(x):
        for number, (before, after) in enumerate(itertools.pairwise(widths)):
            x = jax.nn.relu(x @ weights(number, before, after))
        return x

    report = explain(f, X[:8], placement="all")
    products = [i for i, layer in enumerate(report.layers) if layer.op == "dot_general"]
    assert [report.layers[i].cycles is None for i in products] == [True] * 12 + [False] * 48
    assert all(report.layer_cycles[i] > 0 and report.layers[i].weight_bytes for i in products)
    assert [finding.code for finding in report.precision_losses] == ["float16"]


def test_many_splits_are_one_finding_and_fit_the_screen():
    report = explain(lambda x: tower(x, 30, jnp.sort), X)
    (split,) = report.splits
    assert (report.graphs, len(split.layers), split.code) == (31, 30, "no_kernel")
    assert split.module == "block_0..29/rank" and split.what in str(report)
    check_fits(report)
    assert report.to_text(full=True).count("it has no NPU kernel") > 30


def test_long_names_and_many_findings_fit_the_screen(report):
    def renamed(number):
        scope = "/".join(f"{chr(97 + number % 26) * 70}{'x' * (number // 26)}" for _ in range(4)) + "/op"
        changes = {"graph": None, "reason": f"reason {number} " * 40} if number % 2 else {"weight_peak": 1e-9}
        return dataclasses.replace(report.layers[0], scope=scope, file="f" * 200, line=number, **changes)

    layers, changes = list(map(renamed, range(300))), ["a change " * 50] * 100
    check_fits(dataclasses.replace(report, layers=layers, changes=changes, name="n" * 500, frozen=["p" * 300]))


def test_each_reason_of_the_plugin_has_advice():
    table = (Path(__file__).parents[2] / "src/ir/reasons.def").read_text()
    ids = re.findall(r"^(?:REASON|CLAUSE)\((\w+),", table, re.M)
    assert {*map(str.lower, ids), "refused"} == set(host_advice._ADVICE)


def test_times_follow_the_fits_and_each_graph_pays_a_launch():
    report = explain(lambda x: tower(x, 1, jnp.sort), X)
    estimate = report.cycles / 1500
    expected = {"X Elite": 404 + 0.75 * estimate, "QCS9075": 330 + 1.04 * estimate, "8 Gen 3": 92 + 0.53 * estimate}
    assert {time.chip: 1000 * time.milliseconds for time in report.chip_times} == pytest.approx(expected)
    assert re.search(r"^Estimated time.* X Elite 0\.\d\d ms \+-10%", str(report), re.M)
    assert explain(project, X, W, soc="SA8797").chip_times == []


@pytest.mark.parametrize(("rows", "limit"), [(8, "weights"), (512, "arithmetic")])
def test_a_graph_stands_against_its_bound(rows, limit):
    report = explain(lambda x: x @ WIDE, normal(0, rows, 256))
    needs = {"weights": WIDE.size * 2 / 30.7, "arithmetic": rows * WIDE.size / 2110}
    assert report.bounds == [(pytest.approx(needs[limit], rel=0.01), limit)] and needs[limit] < report.cycles


@pytest.mark.parametrize("chip", silicon._FITS)
def test_placement_takes_the_cost_of_a_launch_from_the_same_fits(chip):
    """The host is taken to do 20,000 multiply-adds in a microsecond."""
    rows = silicon._FITS[chip][0].launch * 20_000 / (128 * 128)
    graphs = [explain(jnp.matmul, normal(0, int(rows * n), 128), W[:128, :128], soc=chip).graphs for n in (0.96, 1.04)]
    assert graphs == [0, 1]


def test_a_comparison_shows_what_quantizing_changed(report):
    quantized = jax_qnn.quantize(tower, [X], "w8a8", overrides={"head": "float"})
    difference = report.diff(explain(quantized, X))
    changes = {change.path: change for change in difference.modules}
    assert changes["tower/block_0..5/mix"].precision == ("float16", "w8a8")
    assert changes["tower/head"].precision == ("float16", "float16")
    assert changes["tower"].cycles == pytest.approx((report.cycles, difference.after.cycles))
    assert "float16 -> w8a8" in str(difference) and "error of quantizing" in str(difference)
    check_fits(difference)


def test_a_comparison_shows_what_an_edit_moved_to_the_host(report):
    edited = explain(lambda x: tower(x, between=jnp.sort), X)
    assert [finding.module for finding in report.diff(edited).moved_to_host] == ["block_0..5/rank"]
    assert edited.diff(report).left_the_host == report.diff(edited).moved_to_host
    assert re.search(r"NPU graphs +1 +7 ", str(report.diff(edited)))
    assert "No module has changed" in str(report.diff(report))
    with pytest.raises(TypeError, match="only with another Report"):
        report.diff("after.json")


def test_a_program_without_layers_has_a_report(report):
    empty = explain(lambda x: x, np.ones(3, np.float32))
    assert "0 NPU graphs" in str(empty) and "0 NPU graphs" in empty._repr_html_()
    assert "none" in str(report.diff(empty))


@pytest.mark.slow
def test_the_cycles_of_500_layers_are_the_meters(npu):
    from bench.report import transformer

    f, x = transformer(16, 128, blocks=34)
    jitted = jax_qnn.jit(f, tune="off", verify="off")
    report = jax_qnn.explain(jitted, x)
    with npu.watch() as seen:
        jitted(x).block_until_ready()
    assert len(report.layers) >= 500 and (seen.launches, seen.cycles) == (1, report.cycles)
    assert report.modules.cost == pytest.approx(seen.cycles)
