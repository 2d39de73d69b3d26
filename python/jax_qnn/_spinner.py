"""Shows on a terminal that long work is going on. In a pipe or a file it writes nothing."""

import contextlib
import itertools
import shutil
import sys
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 0.5
_FRAME_SECONDS = 0.2
_labels: list[str] = []


def _spin(stop: threading.Event) -> None:
    start, width = time.monotonic(), 0
    if stop.wait(_QUIET_SECONDS):
        return
    for frame in itertools.cycle("|/-\\"):
        label = "".join(filter(str.isprintable, ": ".join(_labels)))
        line = f"{frame} {label} ({time.monotonic() - start:.0f} s)"[: shutil.get_terminal_size().columns - 1]
        print("\r" + line.ljust(width), end="", file=sys.stderr, flush=True)
        width = len(line)
        if stop.wait(_FRAME_SECONDS):
            break
    print("\r" + " " * width + "\r", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def spinner(label: str) -> Iterator[None]:
    """One inside another adds its label to the same line."""
    stop = threading.Event()
    thread = threading.Thread(target=_spin, args=(stop,), daemon=True)
    is_shown = not _labels and sys.stderr is not None and sys.stderr.isatty()
    _labels.append(label)
    if is_shown:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        if is_shown:
            thread.join()
        _labels.remove(label)
