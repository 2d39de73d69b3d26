"""jax-qnn cache."""

import argparse
import contextlib
import os
import re
from pathlib import Path

from jax_qnn import _native
from jax_qnn._report.wording import count, size

# As in src/compiler/cache.c. The folder may hold other things of the user's.
_ENTRY = re.compile(r"[0-9a-f]{32}\.jaxqnn(\.\w{6})?")


def cache_folder() -> Path | None:
    _native.apply_settings({})
    folder = _native.extension().cache_dir()
    return Path(os.fsdecode(folder)) if folder else None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["info", "clear"], default="info")


def run(args: argparse.Namespace) -> int:
    folder = cache_folder()
    if folder is None:
        print("The cache is off.")
        return 0
    sizes = []
    for path in folder.iterdir() if folder.is_dir() else ():
        if _ENTRY.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):  # another process may evict it meanwhile
                sizes.append(path.stat().st_size)
                if args.action == "clear":
                    path.unlink()
    print(f"{folder}: {'removed ' * (args.action == 'clear')}{count(len(sizes), 'file')}, {size(sum(sizes))}")
    return 0
