"""Flax's and Equinox's own layers raise, in each of their configurations."""

import jax
import jax.numpy as jnp
import pytest

from support.passes import normal, run_passes

pytestmark = pytest.mark.ecosystem

AFFINE = {"multiply": 1, "add": 1}
ATTENTION = {"attention": 1, "dot_general": 4, "add": 4}
LINEN = [
    ("LayerNorm", {}, {"layer_norm": 1}),
    ("LayerNorm", {"use_fast_variance": False, "use_bias": False}, {"layer_norm": 1}),
    ("LayerNorm", {"reduction_axes": (2, 3), "feature_axes": (2, 3), "use_scale": False}, {"layer_norm": 1}),
    ("RMSNorm", {}, {"rms_norm": 1}),
    ("GroupNorm", {"num_groups": 2}, {"layer_norm": 1, **AFFINE}),
    ("GroupNorm", {"num_groups": 1, "use_fast_variance": False}, {"layer_norm": 1, **AFFINE}),
    ("GroupNorm", {"num_groups": 8}, {"layer_norm": 1, **AFFINE}),
    ("InstanceNorm", {}, {"layer_norm": 1, **AFFINE}),
    ("MultiHeadDotProductAttention", {"num_heads": 2}, ATTENTION),
    ("MultiHeadDotProductAttention", {"num_heads": 1, "force_fp32_for_softmax": True}, ATTENTION),
    ("MultiHeadDotProductAttention", {"num_heads": 2, "normalize_qk": True}, {**ATTENTION, "layer_norm": 2}),
]


@pytest.mark.parametrize(("batch", "dtype"), [(1, jnp.float32), (3, jnp.bfloat16)])
@pytest.mark.parametrize(("name", "options", "work"), LINEN)
def test_a_linen_layer(name, options, work, batch, dtype):
    from flax import linen

    from models.flax_models import from_linen

    model = from_linen(getattr(linen, name)(dtype=dtype, **options), (batch, 4, 5, 8))
    outcome = run_passes(model.fn, model.params, model.inputs[0].astype(dtype), frozen=1)
    assert outcome.work == work
    outcome.assert_close()


@pytest.mark.parametrize("kv_heads", [4, 2])
def test_nnx_attention_with_a_causal_mask(kv_heads):
    from flax import nnx

    def f(q, k, v):
        return nnx.dot_product_attention(q, k, v, mask=nnx.make_causal_mask(q[..., 0, 0]))

    outcome = run_passes(f, normal(2, 5, 4, 8), *normal(2, 2, 5, kv_heads, 8))
    assert outcome.work == {"attention": 1}
    outcome.assert_close()


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16])
@pytest.mark.parametrize(("name", "op"), [("LayerNorm", "layer_norm"), ("RMSNorm", "rms_norm")])
def test_an_equinox_norm_under_vmap(name, op, dtype):
    import equinox as eqx

    layer = getattr(eqx.nn, name)(8, use_bias=False)
    outcome = run_passes(jax.vmap(jax.vmap(layer), 2, 2), normal(3, 8, 5, dtype=dtype))
    assert outcome.work == {op: 1}
    outcome.assert_close()


def test_equinox_attention_with_a_mask():
    import equinox as eqx

    layer = eqx.nn.MultiheadAttention(2, 8, key=jax.random.key(0))
    outcome = run_passes(jax.vmap(lambda x, mask: layer(x, x, x, mask)), normal(3, 5, 8), normal(3, 5, 5) < 1)
    assert outcome.work == {"attention": 1, "dot_general": 4}
    outcome.assert_close()
