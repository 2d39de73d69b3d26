"""A suggestion comes with the cycles that following it gives, or is not made."""

import re

import jax
import jax.numpy as jnp
import pytest

import jax_qnn
from support.on_npu import normal, weights

PARAMS, X = {"a": weights(0, 256, 1024), "b": weights(1, 1024, 256)}, normal(2, 64, 256)


def mlp(params, x):
    return jax.nn.relu(x @ params["a"]) @ params["b"]


def explain(f, *args, **options):
    return jax_qnn.explain(f, *args, **{"tune": "off"} | options)


def test_nothing_is_suggested_unpriced():
    report = explain(mlp, PARAMS, X, frozen_argnums=())
    assert (report.trials, report.suggestions) == (None, [])
    assert not re.search(r"w\d|frozen_argnums|tune=", report.to_text(full=True))


def test_quantizing_has_the_cycles_that_it_gives_on_other_samples():
    report = explain(mlp, PARAMS, X, advise="quantize")
    (suggestion,) = [each for each in report.suggestions if "w8a8" in each.what]
    followed = explain(jax_qnn.quantize(lambda x: mlp(PARAMS, x), normal(3, 4, 64, 256), "w8a8"), X)
    assert suggestion.cycles == pytest.approx(followed.cycles, rel=0.02) and followed.cycles < 0.95 * report.cycles
    assert f'"w8a8": {suggestion.cycles:,} cycles' in str(report)
    assert jax_qnn.Report.from_json(report.to_json()) == report


def test_a_scheme_that_is_slower_is_not_suggested_and_floats_are():
    x = normal(0, 512, 256)
    report = explain(jax_qnn.quantize(lambda x: mlp(PARAMS, x), scheme="w4"), x, advise="quantize")
    floats = explain(lambda x: mlp(PARAMS, x), x)
    assert [trial.cycles for trial in report.trials if trial.code == "floats"] == [floats.cycles]
    assert all(trial.cycles < report.cycles for trial in report.suggestions)
    assert all(trial in report.suggestions for trial in report.trials if trial.cycles < 0.8 * report.cycles)


def test_freezing_is_suggested_for_weights_and_not_for_attention():
    (suggestion,) = explain(mlp, PARAMS, X, frozen_argnums=(), advise="freeze").suggestions
    assert "Freeze params" in suggestion.what and suggestion.cycles == explain(mlp, PARAMS, X).cycles

    def attend(q, k, v):
        return jnp.einsum("hqk,hkd->hqd", jnp.tanh(jnp.einsum("hqd,hkd->hqk", q, k)), v)

    report = explain(attend, *normal(0, 3, 4, 128, 64), frozen_argnums=(), advise="freeze")
    assert report.graphs == 1 and report.trials == []


def test_padding_is_priced_only_where_the_function_takes_it():
    x = normal(0, 61, 256)
    (trial,) = explain(mlp, PARAMS, x, advise="pad").trials
    assert "61 to 64" in trial.what and trial.cycles == explain(mlp, PARAMS, X).cycles
    assert explain(lambda x: mlp(PARAMS, x.reshape(61, 256)), x, advise="pad").trials == []


def test_tuning_is_priced_and_no_gain_is_no_suggestion():
    def layer(x):
        return x @ PARAMS["a"][:, :64]

    report = explain(layer, normal(0, 256, 256), advise="tune")
    tuned = [explain(layer, normal(0, 256, 256), tune=effort).cycles for effort in ("quick", "full")]
    assert [trial.cycles for trial in report.trials] == tuned
    again = explain(layer, normal(0, 256, 256), tune="quick", advise="tune")
    assert bool(again.suggestions) == (tuned[1] < 0.95 * tuned[0])


def test_a_chip_without_floats_is_told_what_quantizing_takes():
    with pytest.warns(jax_qnn.QnnWarning, match="takes no floats"):
        report = explain(mlp, PARAMS, X, soc="QCM6490", advise="quantize")
    assert report.cycles is None and [each.code for each in report.suggestions] == ["quantize"] * 2


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="advise has 'prune'; it takes True, or some of quantize"):
        explain(mlp, PARAMS, X, advise=["prune"])
    with pytest.warns(jax_qnn.QnnWarning, match='could not price "quantize".* NaN'):
        assert explain(mlp, PARAMS, X * jnp.nan, advise="quantize").trials == []
