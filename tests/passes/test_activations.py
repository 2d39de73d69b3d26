"""Activations are found however they are written, and nothing that only resembles one is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from support.passes import run_passes

POINTS = np.array([*np.linspace(-9, 9, 101), -100, -1e-3, 1e-3, 100, np.inf, -np.inf, np.nan], np.float32)
DTYPES = [jnp.float32, jnp.float16, jnp.bfloat16]


def tanh_gelu(x, cubic=0.044715, scale=0.7978845608):
    return 0.5 * x * (1 + jnp.tanh(scale * x * (1 + cubic * x * x)))


FORMULAS = {
    "gelu": (nn.gelu, "gelu"),
    "gelu factored": (tanh_gelu, "gelu"),
    "gelu by power": (lambda x: (jnp.tanh((x + x**3.0 * 0.044715) * (2 / np.pi) ** 0.5) + 1) * x / 2, "gelu"),
    "gelu by erfc": (lambda x: nn.gelu(x, approximate=False), "gelu"),
    "gelu by erf": (lambda x: x * (lax.erf(x / 2**0.5) + 1) / 2, "gelu"),
    "sigmoid": (nn.sigmoid, "logistic"),
    "sigmoid by hand": (lambda x: 1 / (jnp.exp(-x) + 1), "logistic"),
    "silu": (nn.silu, "silu"),
    "silu as a quotient": (lambda x: x / (1 + jnp.exp(-x)), "silu"),
    "silu in float32": (lambda x: nn.sigmoid(x.astype(jnp.float32)).astype(x.dtype) * x, "silu"),
    "hard swish": (nn.hard_swish, "hard_swish"),
    "hard swish by clip": (lambda x: jnp.clip(x / 6 + 0.5, 0, 1) * x, "hard_swish"),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_becomes_one_op(name, dtype):
    f, op = FORMULAS[name]
    outcome = run_passes(f, POINTS.astype(dtype))
    assert outcome.work == {op: 1}
    if op == "gelu":
        assert f"is_approximate={int('erf' not in name)}" in outcome.lines(op)[0]
    outcome.assert_close()


@pytest.mark.parametrize(
    ("f", "work"),
    [
        (lambda x: 3 * nn.gelu(2 * x + 1), {"gelu": 1, "multiply": 2, "add": 1}),
        (lambda x: x * nn.sigmoid(1.702 * x), {"logistic": 1, "multiply": 2}),
        (lambda x: 1 / (1 + jnp.exp(x)), {"logistic": 1, "negate": 1}),
        (lambda x: nn.sigmoid(x) + 1e-30, {"logistic": 1, "add": 1}),
        (lambda x: nn.silu(nn.silu(x)), {"silu": 2}),
    ],
)
def test_arithmetic_around_an_activation_stays(f, work):
    outcome = run_passes(f, POINTS)
    assert outcome.work == work
    outcome.assert_close()


NEAR_MISSES = {
    "another cubic term": lambda x: tanh_gelu(x, cubic=0.045),
    "another slope": lambda x: tanh_gelu(x, scale=0.798),
    "erf without its scale": lambda x: x * (lax.erf(x) + 1) / 2,
    "a shifted ramp": lambda x: x * nn.relu6(x + 2.999) / 6,
    "a sigmoid that overflows": lambda x: jnp.exp(x) / (1 + jnp.exp(x)),
    "a denominator above 1": lambda x: x / (1.001 + jnp.exp(-x)),
    "a clipped gate": lambda x: x / (1 + jnp.exp(jnp.minimum(-x, 50))),
    "a hole": lambda x: x / jnp.where(x == 3.3, 7, 1 + jnp.exp(-x)),
    "another input": lambda x: x / (1 + jnp.exp(-x[::-1])),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_alone(name):
    outcome = run_passes(NEAR_MISSES[name], POINTS)
    assert not outcome.ops.keys() & {"gelu", "silu", "hard_swish", "logistic"}
    outcome.assert_exact()


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("f", [nn.softplus, nn.log_sigmoid, nn.mish, nn.elu, nn.selu, nn.leaky_relu])
def test_guards_and_selects_are_absorbed(f, dtype):
    outcome = run_passes(f, POINTS.astype(dtype))
    assert not outcome.ops.keys() & {"select", "compare"}
    outcome.assert_close()


@pytest.mark.parametrize(
    "f", [lambda x: nn.leaky_relu(x, 0), lambda x: nn.leaky_relu(x, 2), lambda x: jnp.where(x > 1e-3, x, 0.1 * x)]
)
def test_a_select_that_no_maximum_equals_stays(f):
    outcome = run_passes(f, POINTS)
    assert outcome.ops["select"] == 1
    outcome.assert_exact()


def test_an_activation_is_raised_beside_its_gradient():
    outcome = run_passes(jax.value_and_grad(lambda x: (nn.gelu(x) * nn.silu(x)).sum()), POINTS[:101])
    assert (outcome.ops["gelu"], outcome.ops["silu"]) == (1, 1)
    outcome.assert_close()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.where(jnp.abs(x - 90) < 5, 90.0, x),
        lambda x: jnp.where(jnp.square(0.5 * x + 150) < 1, -300.0, jax.nn.leaky_relu(x) / 1),
        lambda x: jnp.where(x > 0, x + jnp.maximum(0, 1 - jnp.abs(x / 7 - 100)), 0.1 * x),
        lambda x: jnp.where(x > 0, x + 1e-2 * (x - 50) * jnp.exp(-jnp.square(x - 50)), 0.1 * x),
    ],
    ids=["a band", "a band by its square", "a peak", "a smooth bump"],
)
def test_what_differs_from_an_activation_in_one_place_is_kept(f):
    run_passes(f, np.arange(-800, 800, 0.25, dtype=np.float32)).assert_exact()
