"""Start-up time and peak memory, each in a process of its own."""

import contextlib
import dataclasses
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench.peer.models import build
from bench.workloads import Workload
from tests.support.meter import Meter, Seen

SAMPLE_SECONDS = 0.02
SAMPLES_PER_CENSUS = 10  # looking for workers is slow enough to disturb what is being timed


@dataclasses.dataclass
class Start:
    seconds: float
    peak_bytes: int
    seen: Seen


def peak_private_bytes(root: psutil.Popen) -> int:
    """Wait for `root` to end. Mapped files are left out, or Qualcomm's library would count once for each worker."""
    peak, samples, family = 0, 0, []
    while root.poll() is None:
        total = 0
        with contextlib.suppress(psutil.NoSuchProcess):
            family = family if samples % SAMPLES_PER_CENSUS else [root, *root.children(recursive=True)]
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                total += memory.rss - memory.shared
        peak, samples = max(peak, total), samples + 1
        time.sleep(SAMPLE_SECONDS)
    return peak


def _run(meter: Meter, module: str, *args: object) -> Start:
    """Run a script that prints "seconds" and what it timed."""
    command = [sys.executable, "-m", module, *map(str, args)]
    with tempfile.TemporaryFile("w+") as output, meter.watch() as seen:
        with psutil.Popen(command, stdout=output, cwd=Path(__file__).parents[1]) as child:
            peak = peak_private_bytes(child)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        output.seek(0)
        (seconds,) = (float(line.split()[1]) for line in output if line.startswith("seconds "))
    return Start(seconds, peak, seen)


@contextlib.contextmanager
def _saved(content: object) -> Iterator[str]:
    """Yield a file that holds `content`: bytes as they are, and anything else pickled."""
    with tempfile.NamedTemporaryFile() as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        yield file.name


def peer(meter: Meter, work: Workload) -> Start:
    """Create an ONNX Runtime session, which is what is timed, and run it once."""
    model, feeds = build(work)
    with _saved(model) as model_file, _saved(feeds) as feeds_file:
        return _run(meter, "bench.peer.run", model_file, feeds_file, meter.library)


def cold_and_warm(meter: Meter, work: Workload, closed_over: bool) -> tuple[Start, Start]:
    """Make our first call with an empty cache, and then again with what that left in it."""
    shutil.rmtree(os.environ["JAX_QNN_CACHE_DIR"], ignore_errors=True)
    with _saved((work, closed_over)) as file:
        cold, warm = (_run(meter, "bench.first_call", file) for _ in range(2))
    for start in cold, warm:
        start.seconds -= start.seen.simulator_seconds
    return cold, warm
