"""Libraries built on JAX run unchanged, and match the CPU backend: make test-ecosystem"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

pytestmark = pytest.mark.ecosystem

INPUTS = np.random.default_rng(0).normal(size=(32, 8, 8, 3)).astype(np.float32)
LABELS = np.arange(32) % 4


def run_on(device, program):
    with jax.default_device(device):
        leaves = jax.tree.leaves(program())
    assert leaves
    assert all(leaf.devices() == {device} for leaf in leaves)
    return [np.asarray(leaf) for leaf in leaves]


def flax_training():
    import optax
    from flax import nnx

    class Classifier(nnx.Module):
        def __init__(self, rngs):
            self.conv = nnx.Conv(3, 8, (3, 3), use_bias=False, rngs=rngs)
            self.norm = nnx.BatchNorm(8, rngs=rngs)
            self.dropout = nnx.Dropout(0.1, rngs=rngs)
            self.head = nnx.Linear(128, 4, rngs=rngs)

        def __call__(self, x):
            x = nnx.max_pool(nnx.gelu(self.norm(self.conv(x))), (2, 2), (2, 2))
            return self.head(self.dropout(x.reshape(len(x), -1)))

    def loss(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(INPUTS), LABELS).mean()

    @nnx.jit
    def step(model, optimizer):
        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    model = Classifier(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adamw(1e-2), wrt=nnx.Param)
    losses = [step(model, optimizer) for _ in range(10)]
    assert losses[-1] < losses[0]
    return losses, nnx.state(model, nnx.Param)


def equinox_gradients():
    import equinox as eqx

    keys = jax.random.split(jax.random.key(0), 3)
    model = (
        eqx.nn.MLP(24, 16, 32, 2, key=keys[0]),
        eqx.nn.MultiheadAttention(2, 16, key=keys[1]),
        eqx.nn.GRUCell(16, 4, key=keys[2]),
    )

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def loss(model, x):
        mlp, attention, cell = model
        x = jax.vmap(mlp)(eqx.error_if(x, jnp.isnan(x).any(), "NaN"))
        state, _ = jax.lax.scan(lambda state, row: (cell(row, state), None), jnp.zeros(4), attention(x, x, x))
        return jnp.sum(state**2)

    return loss(model, jnp.asarray(INPUTS[0].reshape(8, 24)))


def diffrax_solves():
    import diffrax

    def solve(rate, solver):
        term = diffrax.ODETerm(lambda t, y, _: jnp.array([y[1], rate * (1 - y[0] ** 2) * y[1] - y[0]]))
        controller = diffrax.PIDController(rtol=1e-5, atol=1e-6)
        times = diffrax.SaveAt(ts=jnp.linspace(0, 2, 5))
        return diffrax.diffeqsolve(
            term, solver, 0, 2, 0.1, jnp.ones(2), saveat=times, stepsize_controller=controller
        ).ys

    return solve(0.5, diffrax.Kvaerno3()), jax.value_and_grad(lambda rate: solve(rate, diffrax.Tsit5()).sum())(0.5)


@pytest.mark.parametrize("program", [flax_training, equinox_gradients, diffrax_solves])
def test_the_results_match(qnn, cpu, program):
    for actual, expected in zip(run_on(qnn, program), run_on(cpu, program), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())


def test_a_numpyro_chain_has_the_same_statistics(qnn, cpu):
    import numpyro
    from numpyro import distributions, infer

    def model():
        mean = numpyro.sample("mean", distributions.Normal(0, 5))
        scale = numpyro.sample("scale", distributions.HalfNormal(2))
        numpyro.sample("data", distributions.Normal(mean, scale), obs=3 + 2 * INPUTS.ravel()[:100])

    def chain():
        sampler = infer.MCMC(infer.NUTS(model), num_warmup=200, num_samples=800, progress_bar=False)
        sampler.run(jax.random.key(0))
        return sampler.get_samples()

    for actual, expected in zip(run_on(qnn, chain), run_on(cpu, chain), strict=True):
        assert actual.mean() == pytest.approx(expected.mean(), abs=0.25 * float(expected.std()))
        assert actual.std() == pytest.approx(expected.std(), rel=0.2)
