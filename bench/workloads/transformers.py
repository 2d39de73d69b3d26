"""DINOv2-small, DistilBERT for SST-2 and the encoder of Whisper-tiny, on their checkpoints' own names."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.workloads import Workload
from bench.workloads.data import Weights, cat_photo, linear_params, load_weights, norm_params, pad, tokenize
from bench.workloads.nn import layer_norm, linear, on_cpu

DINO, WHISPER = "facebook/dinov2-small", "openai/whisper-tiny"
SENTIMENT, SENTIMENT_VOCABULARY = (
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilbert-base-uncased",
)
HEAD_DIM, TOKENS, PATCHES = 64, 128, 16


def dense(p: Weights, name: str, x: Array) -> Array:
    """Apply a linear layer, which may lack a bias."""
    return linear(linear_params(p, name), x) if f"{name}.bias" in p else x @ p[f"{name}.weight"].T


def attend(p: Weights, names: list[str], x: Array, mask: Array | None = None) -> Array:
    """`names` are those of the layers for queries, keys, values and the result."""
    q, k, v = (dense(p, name, x).reshape(*x.shape[:2], -1, HEAD_DIM) for name in names[:3])
    return dense(p, names[3], jax.nn.dot_product_attention(q, k, v, mask=mask).reshape(x.shape))


def gelu(x: Array) -> Array:
    """The exact one."""
    return jax.nn.gelu(x, approximate=False)


def dino(p: Weights, images: Array) -> Array:
    """Return the class token, [batch, 384]."""
    stem = "embeddings.patch_embeddings.projection"
    x = lax.conv_general_dilated(images, p[f"{stem}.weight"], (14, 14), "VALID", None, None, ("NHWC", "OIHW", "NHWC"))
    x = (x + p[f"{stem}.bias"]).reshape(len(images), PATCHES**2, -1)
    x = jnp.concatenate([jnp.broadcast_to(p["embeddings.cls_token"], x[:, :1].shape), x], 1) + p["positions"]
    for i in range(12):
        with jax.named_scope(f"layer{i}"):
            name = f"encoder.layer.{i}"
            parts = [
                f"{name}.attention.{x}" for x in ("attention.query", "attention.key", "attention.value", "output.dense")
            ]
            y = attend(p, parts, layer_norm(norm_params(p, f"{name}.norm1"), x, 1e-6))
            x = x + y * p[f"{name}.layer_scale1.lambda1"]
            y = gelu(dense(p, f"{name}.mlp.fc1", layer_norm(norm_params(p, f"{name}.norm2"), x, 1e-6)))
            x = x + dense(p, f"{name}.mlp.fc2", y) * p[f"{name}.layer_scale2.lambda1"]
    return layer_norm(norm_params(p, "layernorm"), x[:, 0], 1e-6)


def dino_workload() -> Workload:
    """One 224x224 photograph, for which the position embeddings are resized."""
    p = load_weights(DINO)
    first, grid = np.split(p["embeddings.position_embeddings"], [1], 1)
    resized = on_cpu(
        lambda x: jax.image.resize(x, (PATCHES, PATCHES, 384), "cubic", antialias=False), grid.reshape(37, 37, -1)
    )
    p["positions"] = np.concatenate([first, resized.reshape(1, PATCHES**2, -1)], 1)
    return Workload(dino, p, (cat_photo(224),))


def sentiment(p: Weights, ids: Array, mask: Array) -> Array:
    """Return the logits of negative and positive, [batch, 2]."""
    words, positions = (p[f"distilbert.embeddings.{name}_embeddings.weight"] for name in ("word", "position"))
    x = jnp.take(words, ids, axis=0) + positions[: ids.shape[1]]
    x = layer_norm(norm_params(p, "distilbert.embeddings.LayerNorm"), x, 1e-12)
    for i in range(6):
        with jax.named_scope(f"layer{i}"):
            name = f"distilbert.transformer.layer.{i}"
            parts = [f"{name}.attention.{part}_lin" for part in ("q", "k", "v", "out")]
            x = layer_norm(
                norm_params(p, f"{name}.sa_layer_norm"), x + attend(p, parts, x, mask[:, None, None] > 0), 1e-12
            )
            y = dense(p, f"{name}.ffn.lin2", gelu(dense(p, f"{name}.ffn.lin1", x)))
            x = layer_norm(norm_params(p, f"{name}.output_layer_norm"), x + y, 1e-12)
    return dense(p, "classifier", jax.nn.relu(dense(p, "pre_classifier", x[:, 0])))


def sentiment_workload() -> Workload:
    """One sentence, padded to 128 tokens."""
    ids = tokenize(SENTIMENT_VOCABULARY, "A warm and funny film that I would gladly see again.")
    return Workload(sentiment, load_weights(SENTIMENT), pad(ids, TOKENS))


def whisper(p: Weights, mel: Array) -> Array:
    """Encode [batch, 3000, 80] as [batch, 1500, 384]."""
    x = mel
    for name, stride in ("conv1", 1), ("conv2", 2):
        x = lax.conv_general_dilated(x, p[f"{name}.weight"], (stride,), [(1, 1)], None, None, ("NWC", "OIW", "NWC"))
        x = gelu(x + p[f"{name}.bias"])
    x = x + p["embed_positions.weight"]
    for i in range(4):
        with jax.named_scope(f"layer{i}"):
            name = f"layers.{i}"
            parts = [f"{name}.self_attn.{part}_proj" for part in ("q", "k", "v", "out")]
            x = x + attend(p, parts, layer_norm(norm_params(p, f"{name}.self_attn_layer_norm"), x, 1e-5))
            y = layer_norm(norm_params(p, f"{name}.final_layer_norm"), x, 1e-5)
            x = x + dense(p, f"{name}.fc2", gelu(dense(p, f"{name}.fc1", y)))
    return layer_norm(norm_params(p, "layer_norm"), x, 1e-5)


def whisper_workload() -> Workload:
    """Thirty seconds of silence."""
    prefix = "model.encoder."
    p = {name.removeprefix(prefix): w for name, w in load_weights(WHISPER).items() if name.startswith(prefix)}
    return Workload(whisper, p, (np.full((1, 3000, 80), -1.5, np.float32),))
