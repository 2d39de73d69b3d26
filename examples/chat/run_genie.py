"""Asks a question of an exported folder in Qualcomm's libGenie, to try the folder where there is no genie-t2t-run.

    python -m examples.chat.run_genie FOLDER QUESTION

It takes the libraries for Linux in JAX_QNN_LIBRARY_DIR, or in the onnxruntime-qnn wheel. On x86-64 they simulate.
"""

import argparse
import contextlib
import ctypes
import importlib.util
import json
import os
import platform
import sys
from collections.abc import Iterator
from ctypes import POINTER, byref, c_int, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import jax_qnn

from .genie import BINARY, CONFIG, EXTENSIONS
from .hugging_face import read_tokenizer

_WHOLE_QUERY, _CONTEXT_EXCEEDED = 0, 4
_M_PERTURB = -6
_TokenCallback = ctypes.CFUNCTYPE(None, POINTER(c_uint32), c_uint32, c_int, c_void_p)


def _load_genie() -> ctypes.CDLL:
    wheel: Any = importlib.util.find_spec("onnxruntime_qnn")
    folder = Path(os.environ.get("JAX_QNN_LIBRARY_DIR") or Path(wheel.origin).parent)
    for name in ("libQnnHtp.so", "libQnnSystem.so", "libQnnHtpNetRunExtensions.so"):
        ctypes.CDLL(str((folder / name).resolve()))  # Genie asks for these by name alone
    return ctypes.CDLL(str((folder / "libGenie.so").resolve()))


@contextlib.contextmanager
def _zeroed_allocations() -> Iterator[None]:
    """On x86-64, Genie 1.21 takes its cache from malloc and never clears it. No mask hides a NaN that lay there."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_PERTURB, 0xFF)  # glibc then fills new memory with the complement
    try:
        yield
    finally:
        libc.mallopt(_M_PERTURB, 0)


def _call(function: Any, *arguments: Any) -> None:
    if (status := function(*arguments)) == _CONTEXT_EXCEEDED:
        raise ValueError("the context is full: Genie reads a prompt only if it leaves room for one more chunk")
    if status:
        raise ValueError(f"{function.__name__} failed with status {status}")


def _check_binary(folder: Path) -> None:
    """Genie would run damaged weights, and crashes at shared ones on the simulator."""
    jax_qnn.load(folder / BINARY)  # which checks the file, and starts no NPU
    if platform.machine() == "x86_64" and json.loads((folder / f"{BINARY}.json").read_bytes())["shares_weights"]:
        raise ValueError("Qualcomm's simulator cannot load shared weights. Export the folder with --no-share-weights")


def generate(folder: Path, prompt: list[int], max_tokens: int) -> list[int]:
    """The answer's tokens. Genie gets tokens, since its own tokenizer would find special ones in a user's text."""
    _check_binary(folder)
    settings = json.loads((folder / CONFIG).read_bytes())
    dialog = settings["dialog"]
    if len(prompt) + max_tokens > dialog["context"]["size"]:
        raise ValueError(
            f"the context is full: it holds {dialog['context']['size']} tokens, the question takes {len(prompt)}, and "
            f"the answer may take {max_tokens} (--max-tokens)"
        )
    dialog["max-num-tokens"] = max_tokens
    dialog["tokenizer"]["path"] = os.fspath(folder / "tokenizer.json")
    dialog["engine"]["backend"]["extensions"] = os.fspath(folder / EXTENSIONS)
    dialog["engine"]["model"]["binary"]["ctx-bins"] = [os.fspath(folder / BINARY)]

    genie, config, handle = _load_genie(), c_void_p(), c_void_p()
    answer: list[int] = []
    callback = _TokenCallback(lambda tokens, count, _code, _data: answer.extend(tokens[:count]))
    _call(genie.GenieDialogConfig_createFromJson, json.dumps(settings).encode(), byref(config))
    with _zeroed_allocations():
        _call(genie.GenieDialog_create, config, byref(handle))
    try:
        tokens = (c_uint32 * len(prompt))(*prompt)
        _call(genie.GenieDialog_tokenQuery, handle, tokens, len(prompt), _WHOLE_QUERY, callback, None)
    finally:
        genie.GenieDialog_free(handle)
        genie.GenieDialogConfig_free(config)
    return [token for token in answer if token not in dialog["context"]["eos-token"]]


def main() -> None:
    parser = argparse.ArgumentParser(description="Asks a question of an exported folder in Qualcomm's libGenie.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--system", help="the system prompt")
    parser.add_argument("--max-tokens", type=int, default=64, help="the longest answer; by default 64")
    parser.add_argument("--tokens", action="store_true", help="print the answer's tokens in place of its text")
    arguments = parser.parse_args()
    try:
        tokenizer = read_tokenizer(arguments.folder, {})
        prompt = tokenizer.encode_turn(tokenizer.turn(arguments.system, is_first=True), arguments.question)
        answer = generate(arguments.folder, prompt, arguments.max_tokens)
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    print(" ".join(map(str, answer)) if arguments.tokens else "".join(tokenizer.stream(answer)))


if __name__ == "__main__":
    main()
