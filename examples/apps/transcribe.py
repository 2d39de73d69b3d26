"""Exports Whisper-tiny, from samples to tokens: python -m examples.apps.transcribe FOLDER

Its speech comes from the program espeak-ng. On the simulator, each run takes over a minute.
"""

import io
import subprocess
import sys
import wave
from pathlib import Path
from typing import Any

import numpy as np
import scipy.signal
from tokenizers import Tokenizer

import jax_qnn
from examples.apps import whisper
from examples.apps.common import on_cpu


def speak(text: str) -> np.ndarray:
    sound = subprocess.run(["espeak-ng", "-s", "140", "--stdout", text], capture_output=True, check=True).stdout
    with wave.open(io.BytesIO(sound)) as file:
        samples = np.frombuffer(file.readframes(len(sound)), np.int16)
        return (0.8 * scipy.signal.resample_poly(samples.astype(float), whisper.RATE, file.getframerate())).astype(
            np.int16
        )


def main(folder: Path) -> tuple[dict[str, Any], str]:
    """Returns the manifest, and the first line that transcribe.c should print, by JAX on the CPU."""
    params, pcm = whisper.load_params(), speak("The old man walked down to the river to watch the boats.")
    padded = np.pad(pcm, (0, whisper.SAMPLES - len(pcm)))
    manifest = jax_qnn.export(whisper.transcribe, params, padded, path=folder / "transcribe.bundle", frozen_argnums=0)
    pcm.tofile(folder / "transcribe.input")
    tokens, count = on_cpu(whisper.transcribe, params, padded)
    print("JAX hears:", Tokenizer.from_pretrained(whisper.REPO).compile().decode(tokens[:count].tolist()))
    return manifest, f"tokens: {' '.join(map(str, tokens[:count]))}\n"


if __name__ == "__main__":
    print(main(Path(sys.argv[1]))[1], end="")
