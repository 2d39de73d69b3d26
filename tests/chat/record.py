"""Records what Hugging Face's transformers computes for each tiny checkpoint: python -m chat.record, from tests/

It needs torch, transformers and ml_dtypes, and rewrites transformers_logits.json.
"""

import json
import tempfile
from pathlib import Path

from chat.checkpoints import VARIANTS, WORDS, write_folder

FILE = Path(__file__).with_name("transformers_logits.json")
TOKENS = [(37 * i + 11) % WORDS for i in range(24)]
KEPT = slice(0, WORDS, 40)  # of the last token's logits


def logits_of(variant: str) -> list[float]:
    import torch
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder), variant, "float32")
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
        return [round(logit, 5) for logit in model(torch.tensor([TOKENS])).logits[0, -1, KEPT].tolist()]


if __name__ == "__main__":
    lines = [f'  "{variant}": {json.dumps(logits_of(variant))}' for variant in VARIANTS]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
