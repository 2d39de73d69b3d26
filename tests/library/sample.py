"""The functions of format_1.bundle, which must open and give their results for good.

`python -m library.sample FILE` writes such a bundle. That file is never written again.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

W = (np.cos(np.arange(256.0) ** 2).reshape(16, 16) / 4).astype(np.float32)
X = (1.5 + np.sin(np.arange(64.0))).reshape(4, 16).astype(np.float32)


def rank(x):
    """Two graphs, the first with a check, around a sort."""
    return jnp.sort(jnp.sqrt(x) @ W, -1) @ W


def remember(row, position, cache):
    cache = cache.at[position].set(row @ W)
    return cache.sum(0), cache


def variety(x, key):
    """Each kind of attribute, each enumeration and each kind of region, for the host."""
    image, windows = x.reshape(1, 1, 4, 16), ((1, 2), (1, 2), "VALID")
    halved = lax.while_loop(lambda y: y.max() >= 0.5, lambda y: y / 2, x)
    return {
        "compared": jnp.stack([f(x, 1.5) for f in (lax.eq, lax.ne, lax.ge, lax.gt, lax.le, lax.lt)]),
        "spectra": jnp.fft.irfft(jnp.fft.rfft(x)) + jnp.fft.ifft(jnp.fft.fft(x)).real,
        "bits": [lax.rng_bit_generator(jnp.tile(key, 2), (3,), algorithm=lax.RandomAlgorithm(a))[1] for a in range(3)],
        "drawn": jax.random.randint(key, (5,), 0, 100),
        "branched": lax.cond(x[0, 0] > 0, jnp.tanh, jnp.exp, halved),
        "ranked": (*lax.top_k(x, 2), x.argsort(), x.argmax(1), *lax.approx_max_k(x, 2)),
        "indexed": x.at[x[0, :2].astype(int)].add(1.0)[x[1, :3].astype(int)],
        "moved": lax.pad(x[::-1, 1::3].T, 7.0, [(1, 0, 1), (0, 2, 0)]),
        "pooled": jax.grad(lambda y: lax.reduce_window(y, -jnp.inf, lax.max, *windows).sum())(x),
        "convolved": lax.conv(image, image[..., :2, :3], (1, 2), "SAME", precision="highest"),
        "multiplied": jnp.matmul(x, x.T, precision="high"),
        "narrowed": lax.reduce_precision(x, 5, 3).astype(jnp.bfloat16),
        "solved": [
            lax.linalg.triangular_solve(x[:, :4], x[:, 4:8], transpose_a=flip, left_side=True) for flip in (False, True)
        ],
        "factored": jnp.linalg.cholesky(x @ x.T + jnp.eye(4)),
    }


ARGUMENTS = {
    rank: (X,),
    remember: (X[0], np.int32(2), np.zeros((8, 16), np.float32)),
    variety: (X, np.array([1, 2], np.uint32)),
}


def write(path):
    import jax_qnn

    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    functions = {f.__name__: (f, *args) for f, args in ARGUMENTS.items()}
    functions["variety"] = (jax_qnn.jit(variety, placement="host"), *ARGUMENTS[variety])
    for f in (rank, remember):
        functions[f.__name__] = (jax_qnn.jit(f, placement="all"), *ARGUMENTS[f])
    options = {"soc": "SA8255", "tune": "off", "frozen_argnums": (), "state_argnums": {"remember": 2}}
    jax_qnn.export(functions, path=path, format="bundle", **options)


if __name__ == "__main__":
    write(sys.argv[1])
