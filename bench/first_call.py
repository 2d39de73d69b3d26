"""Time the first call of a pickled workload. bench/fresh.py runs this in a new process."""

import pickle
import sys
import time
from pathlib import Path

import jax

from bench.steady import bind, put


def main(path: str) -> None:
    with Path(path).open("rb") as file:
        work, closed_over = pickle.load(file)
    f, inputs = bind(work, "qnn", closed_over), put(work.inputs, "qnn")
    del work  # weights that are on the device need no second copy
    start = time.perf_counter()
    jax.block_until_ready(f(*inputs))
    print("seconds", time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
