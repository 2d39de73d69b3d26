"""Takes paths as users type them, and writes files so that they appear whole or not at all."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterator
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expands a leading ~ as a shell does."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser refuses a name such as "~draft.bin")


def _temporary_beside(path: Path) -> Path:
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "cannot write the file: it is a folder", str(path))
    temporary = path.with_name(f".jax-qnn-{secrets.token_hex(6)}{path.suffix}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise type(error)(error.errno, f"cannot write the file: {cause}", str(path)) from None
    return temporary


@contextlib.contextmanager
def staged(*paths: Path) -> Iterator[list[Path]]:
    """Gives an empty file beside each path, and moves them all into place if the block succeeds.

    A path that cannot be written so fails before the work, rather than after it.
    """
    temporaries: list[Path] = []
    try:
        for path in paths:
            temporaries.append(_temporary_beside(path))
        yield temporaries
        for temporary in temporaries:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        for temporary, path in zip(temporaries, paths, strict=True):
            temporary.replace(path)
    finally:
        for temporary in temporaries:
            temporary.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with staged(user_path(path)) as (temporary,):
        temporary.write_text(text, encoding="utf-8")
