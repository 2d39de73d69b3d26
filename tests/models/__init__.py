"""Small models of common families, written with Flax's and Equinox's own layers.

    model = MODELS["vit"]()
    jax.jit(model.fn)(model.params, *model.inputs)

Each takes at most 0.1 GFLOP, so the simulator runs it in moments.
"""

from models.equinox_models import audio_encoder, unet
from models.flax_models import convnext, lstm, mobilenet, vit

MODELS = {model.__name__: model for model in (vit, convnext, mobilenet, unet, lstm, audio_encoder)}
