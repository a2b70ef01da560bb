"""Running `galop generate --ids`, and comparing its logits with those of transformers."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness import BUILD, succeed

GENERATE = [BUILD / "galop", "generate"]
TOLERANCE = 1e-3  # for float32 checkpoints; absolute, on logits that reach about 30


def generate(folder, prompt, *options, check=succeed, **more):
    return check(*GENERATE, "--ids", folder, *options, stdin=" ".join(map(str, prompt)), **more)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def logits_of_transformers(folder, dtype, prompt, count, tokens=None):
    """A row for each new token. Unless those are given, each is the likeliest."""
    import torch  # these take many seconds, so only the process that makes a reference pays
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)  # its threads spin for each other when the cores are busy
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    model.generation_config.eos_token_id = None
    ids = torch.tensor([prompt])
    output = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=count,
        do_sample=False,
        prefix_allowed_tokens_fn=tokens and (lambda _, text: [tokens[len(text) - len(prompt)]]),
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(output.logits).float().numpy()


def write_reference(folder, dtype, prompt, count, path):
    """`dtype` is the checkpoint's."""
    logits = logits_of_transformers(folder, "float32", prompt, count)
    allowed = np.full(count, TOLERANCE)
    if dtype != "float32":
        half = logits_of_transformers(folder, dtype, prompt, count, logits.argmax(-1).tolist())
        allowed = np.abs(half - logits).max(-1)
    np.savez(path, prompt=prompt, logits=logits, allowed=allowed)


@dataclass
class Reference:
    folder: Path
    path: Path  # that write_reference wrote

    def assert_agrees(self, scratch, *options, may_grow=False, **more):
        """Gives the run's stats."""
        with np.load(self.path) as saved:
            prompt, expected, allowed = saved["prompt"], saved["logits"], saved["allowed"]
        reports = ["--logits", scratch / "logits.npy", "--stats", scratch / "stats.json"]
        options = ["--tokens", len(expected), "--ignore-eos", *reports, *options]
        tokens = np.array(generate(self.folder, prompt, *options, **more).stdout.split(), int)
        logits = np.load(scratch / "logits.npy")
        assert logits.shape == expected.shape
        assert tokens.tolist() == logits.argmax(-1).tolist()
        # A near tie may go the other way. The logits after it are of another text.
        compared = 1 + np.cumprod(tokens == expected.argmax(-1)).sum()
        error, bound = np.abs(logits - expected)[:compared].max(), allowed[:compared].max()
        print(f"largest difference in logits: {error:.1e}; allowed: {bound:.1e}")
        assert error <= bound
        stats = json.loads((scratch / "stats.json").read_text())
        assert may_grow or stats["warm_growths"] == 0
        return stats
