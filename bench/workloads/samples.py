"""Inputs for calibration, and others for testing that share no photograph or paragraph with them."""

import re
from collections.abc import Iterator
from pydoc_data.topics import topics

import numpy as np
import skimage.data
import skimage.transform

from bench.workloads.data import STORY, load_tokenizer, pad

CALIBRATION_PHOTOS = ("astronaut", "rocket", "immunohistochemistry", "camera", "coins", "grass")
TEST_PHOTOS = ("chelsea", "coffee", "stereo_motorcycle")


def _photo(name: str) -> np.ndarray:
    pixels = getattr(skimage.data, name)()
    pixels = pixels[0] if isinstance(pixels, tuple) else pixels
    return np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3)).astype(np.float32) / 255


def crops(names: tuple[str, ...], count: int, size: int = 224) -> Iterator[tuple[np.ndarray]]:
    """Yield random square crops of scikit-image's photographs, [1, size, size, 3], normalised as for ImageNet."""
    photos, rng = [*map(_photo, names)], np.random.default_rng(0)
    for i in range(count):
        photo = photos[i % len(photos)]
        side = int(min(photo.shape[:2]) * rng.uniform(0.5, 1))
        top, left = (rng.integers(extent - side + 1) for extent in photo.shape[:2])
        square = skimage.transform.resize(photo[top : top + side, left : left + side], (size, size))
        yield (((square - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])[None].astype(np.float32),)


def paragraphs() -> list[str]:
    """Return the prose of Python's language reference, which every Python ships."""
    blocks = (block for name in sorted(topics) for block in topics[name].split("\n\n"))
    prose = (" ".join(block.split()) for block in blocks if re.match(r"[A-Z][a-z]* \w", block) and len(block) > 60)
    return list(dict.fromkeys(prose))


def calibration_texts(count: int) -> list[str]:
    return paragraphs()[0::2][:count]


def held_out_texts(count: int) -> list[str]:
    """Return the sentences of a story, in turn with paragraphs that calibration has not seen."""
    story = re.findall(r"[^.]+\.", STORY)
    mixed = [text for pair in zip(story, paragraphs()[1::2], strict=False) for text in pair]
    return (mixed + paragraphs()[1::2][len(story) :])[:count]


def padded_ids(repo: str, texts: list[str], tokens: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each text's token ids and attention mask."""
    tokenizer = load_tokenizer(repo)
    return [pad(np.array([tokenizer.encode(text).ids[:tokens]], np.int32), tokens) for text in texts]


def token_windows(repo: str, count: int, tokens: int) -> np.ndarray:
    """Return [count, 1, tokens] of running text, from the story on."""
    ids = load_tokenizer(repo).encode("\n".join([STORY, *paragraphs()[1::2][: count * 4]])).ids
    return np.array(ids[: count * tokens], np.int32).reshape(count, 1, tokens)


def calibration_windows(repo: str, count: int, tokens: int) -> np.ndarray:
    """Return [count, 1, tokens] of the paragraphs that `token_windows` leaves out."""
    ids = load_tokenizer(repo).encode("\n".join(paragraphs()[0::2][: count * 4])).ids
    return np.array(ids[: count * tokens], np.int32).reshape(count, 1, tokens)


def _babble(rng: np.random.Generator) -> np.ndarray:
    """Return 30 seconds at 16 kHz: syllables of a buzz or a hiss through three formants, then silence."""
    audio, at = np.zeros(30 * 16000), 0
    for _ in range(rng.integers(30, 100)):
        time = np.arange(rng.integers(1500, 4000)) / 16000
        buzz = np.cumsum(rng.uniform(90, 220) * (1 + rng.normal(0, 0.5) * time)) / 16000 % 1 - 0.5
        source = buzz if rng.random() < 0.8 else rng.normal(0, 0.05, time.size)
        pitches = np.fft.rfftfreq(time.size, 1 / 16000)[:, None]
        formants = (1 / (1 + ((pitches - rng.uniform([300, 900, 2300], [800, 2200, 3200])) / 90) ** 2)).sum(1)
        audio[at : at + time.size] = np.fft.irfft(np.fft.rfft(source) * formants, time.size) * np.hanning(time.size)
        at += time.size + rng.integers(700)
    return audio + rng.normal(0, 3e-4, audio.size) * (np.arange(audio.size) < at)


def babble_spectra(first: int, count: int) -> Iterator[tuple[np.ndarray]]:
    """Yield log-mel spectra of synthetic speech, [1, 3000, 80], scaled as Whisper's are. It has no words."""
    edges = 700 * (10 ** (np.linspace(0, 2840, 82) / 2595) - 1)
    pitches = np.linspace(0, 8000, 201)[:, None]
    slopes = np.minimum((pitches - edges[:-2]) / np.diff(edges)[:-1], (edges[2:] - pitches) / np.diff(edges)[1:])
    bank = np.maximum(slopes, 0) * 2 / (edges[2:] - edges[:-2])
    for seed in range(first, first + count):
        audio = np.pad(_babble(np.random.default_rng(seed)), 200)
        frames = audio[160 * np.arange(3000)[:, None] + np.arange(400)] * np.hanning(400)
        level = np.log10(np.maximum(np.abs(np.fft.rfft(frames)) ** 2 @ bank, 1e-10))
        yield (((np.maximum(level, level.max() - 8) + 4) / 4)[None].astype(np.float32),)
