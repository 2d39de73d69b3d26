"""Chat with a Llama-family model on Qualcomm's NPU. This folder stands alone; docs/llm.md is its manual."""

from .bundle import export_bundle
from .conversation import ContextFullError, Conversation
from .genie import export_genie
from .model import Model, load
from .sampling import Sampler

__all__ = ["ContextFullError", "Conversation", "Model", "Sampler", "export_bundle", "export_genie", "load"]
