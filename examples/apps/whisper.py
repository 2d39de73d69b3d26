"""Whisper-tiny in plain JAX, as one function from 30 seconds of samples to the tokens of their English transcript."""

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import Array, lax
from safetensors.numpy import load_file

from examples.apps.common import PyTree

REPO = "openai/whisper-tiny"
RATE, SAMPLES, WINDOW, HOP, MELS = 16_000, 480_000, 400, 160, 80
LAYERS, HEADS, WIDTH, MOST_TOKENS = 4, 6, 384, 128
END = 50257  # every id above it is special too
PROMPT = (50258, 50259, 50359, 50363)  # start, English, transcribe, no timestamps


def mel_filters() -> np.ndarray:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / growth, MELS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(growth * (mels - 15)))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)[:, None]
    rising, falling = (hertz - edges[:-2]) / np.diff(edges)[:-1], (edges[2:] - hertz) / np.diff(edges)[1:]
    return (np.maximum(np.minimum(rising, falling), 0) * 2 / (edges[2:] - edges[:-2])).astype(np.float32)


def log_mel(pcm: Array) -> Array:
    audio = jnp.pad(pcm / 32768, (WINDOW // 2, WINDOW // 2), "reflect")
    count = SAMPLES // HOP
    hops = audio[: (count + 2) * HOP].reshape(-1, HOP)
    frames = jnp.concatenate([hops[i : i + count] for i in range(3)], -1)[:, :WINDOW]
    power = abs(jnp.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1].astype(np.float32))) ** 2
    bands = jnp.matmul(power, mel_filters(), precision="highest")  # they span more than float16 does, so on the host
    levels = jnp.log10(jnp.maximum(bands, 1e-10))
    return (jnp.maximum(levels, levels.max() - 8) + 4) / 4


def linear(p: PyTree, x: Array) -> Array:
    return x @ p["w"] + p["b"]


def norm(p: PyTree, x: Array) -> Array:
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * p["scale"] + p["bias"]


def gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=False)


def heads(p: PyTree, x: Array) -> Array:
    return linear(p, x).reshape(len(x), HEADS, -1)


def attend(p: PyTree, x: Array, keys: Array, values: Array, mask: Array | None = None) -> Array:
    mixed = jax.nn.dot_product_attention(heads(p["q"], x), keys, values, mask=mask)
    return linear(p["out"], mixed.reshape(len(x), WIDTH))


def feed_forward(p: PyTree, x: Array) -> Array:
    return x + linear(p["down"], gelu(linear(p["up"], norm(p["last_norm"], x))))


def encode(p: PyTree, mel: Array) -> Array:
    x = mel[None]
    for conv, stride in zip(p["convs"], (1, 2), strict=True):
        x = lax.conv_general_dilated(x, conv["w"], (stride,), [(1, 1)], dimension_numbers=("NWC", "OIW", "NWC"))
        x = gelu(x + conv["b"])
    x = x[0] + p["positions"]
    for layer in p["layers"]:
        own = layer["self_attn"]
        y = norm(own["norm"], x)
        x = feed_forward(layer, x + attend(own, y, heads(own["k"], y), heads(own["v"], y)))
    return norm(p["norm"], x)


def decode(p: PyTree, token: Array, position: Array, cache: PyTree, heard: PyTree) -> tuple[Array, PyTree]:
    """The logits of the next token, and the cache with this one's keys and values."""
    x = (p["words"][token] + p["positions"][position])[None]
    mask = (jnp.arange(MOST_TOKENS) <= position)[None, None]
    updated = []
    for layer, old, audio in zip(p["layers"], cache, heard, strict=True):
        own, cross = layer["self_attn"], layer["encoder_attn"]
        y = norm(own["norm"], x)
        new = [lax.dynamic_update_slice(old[i], heads(own[name], y), (position, 0, 0)) for i, name in enumerate("kv")]
        x += attend(own, y, *new, mask)
        x = feed_forward(layer, x + attend(cross, norm(cross["norm"], x), *audio))
        updated.append(new)
    return (norm(p["norm"], x) @ p["words"][: END + 1].T)[0], updated


def transcribe(params: PyTree, pcm: Array) -> tuple[Array, Array]:
    """The greedy tokens, and how many of them count."""
    audio, decoder = encode(params["encoder"], log_mel(pcm)), params["decoder"]
    heard = [[heads(layer["encoder_attn"][name], audio) for name in "kv"] for layer in decoder["layers"]]

    def goes_on(loop: PyTree) -> Array:
        tokens, position, _ = loop
        return (tokens[position] != END) & (position < MOST_TOKENS - 1)

    def step(loop: PyTree) -> PyTree:
        tokens, position, cache = loop
        logits, cache = decode(decoder, tokens[position], position, cache, heard)
        following = jnp.where(position + 1 < len(PROMPT), tokens[position + 1], logits.argmax())
        return tokens.at[position + 1].set(following), position + 1, cache

    tokens = jnp.zeros(MOST_TOKENS, jnp.int32).at[: len(PROMPT)].set(np.int32(PROMPT))
    empty = [[jnp.zeros((MOST_TOKENS, HEADS, WIDTH // HEADS))] * 2] * LAYERS
    tokens, position, _ = lax.while_loop(goes_on, step, (tokens, jnp.int32(0), empty))
    return tokens[len(PROMPT) :], position - len(PROMPT)


def load_params() -> PyTree:
    checkpoint = load_file(hf_hub_download(REPO, "model.safetensors"))
    weights = {name.removeprefix("model."): array.astype(np.float32) for name, array in checkpoint.items()}

    def gains(name: str) -> PyTree:
        return {"scale": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"]}

    def dense(name: str) -> PyTree:
        kernel = np.ascontiguousarray(weights[f"{name}.weight"].T)
        return {"w": kernel, "b": weights.get(f"{name}.bias", np.zeros(kernel.shape[1], np.float32))}

    def attention(name: str) -> PyTree:
        projections = {part: dense(f"{name}.{part}_proj") for part in ("q", "k", "v", "out")}
        return projections | {"norm": gains(f"{name}_layer_norm")}

    def layer(name: str, attentions: tuple[str, ...]) -> PyTree:
        own = {"up": dense(f"{name}.fc1"), "down": dense(f"{name}.fc2")}
        own["last_norm"] = gains(f"{name}.final_layer_norm")
        return own | {part: attention(f"{name}.{part}") for part in attentions}

    def stack(name: str, *attentions: str) -> PyTree:
        return {
            "layers": [layer(f"{name}.layers.{i}", attentions) for i in range(LAYERS)],
            "positions": weights[f"{name}.embed_positions.weight"],
            "norm": gains(f"{name}.layer_norm"),
        }

    convs = [{"w": weights[f"encoder.conv{i}.weight"], "b": weights[f"encoder.conv{i}.bias"]} for i in (1, 2)]
    return {
        "encoder": stack("encoder", "self_attn") | {"convs": convs},
        "decoder": stack("decoder", "self_attn", "encoder_attn") | {"words": weights["decoder.embed_tokens.weight"]},
    }
