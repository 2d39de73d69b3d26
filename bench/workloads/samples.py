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
