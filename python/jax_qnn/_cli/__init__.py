"""The `jax-qnn` command. Each subcommand is a module with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

import jax

import jax_qnn

_COMMANDS = {
    "doctor": "show what was found, what is missing, and the fix",
    "explain": "show what runs where, for a jax.export file or StableHLO text",
    "diff": "show what changed between two reports that were saved as JSON",
    "export": "compile such a file into a binary for a device",
    "bench": "time four layers on XLA:CPU and on each QNN backend that loads",
    "matrix": "try 15 layers in 5 types and 3 sizes on the NPU",
    "chips": "list the chips that --soc takes",
    "cache": "show or clear the cache of compiled graphs",
}
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="jax-qnn", description="Run JAX on Qualcomm's Hexagon NPU.")
    parser.add_argument("--version", action="version", version=f"jax-qnn {jax_qnn.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(words)
    try:
        code: int = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return _BROKEN_PIPE
    except (OSError, TypeError, ValueError, RuntimeError, jax.errors.JaxRuntimeError) as error:
        print(f"jax-qnn: {error}", file=sys.stderr)
        return 1
    return code
