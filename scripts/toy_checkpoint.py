"""A small Llama checkpoint with random weights, for hosts that cannot download a real one."""

import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models

LAYERS, WIDTH, MLP_WIDTH, HEADS, KV_HEADS = 4, 96, 256, 6, 2


def write_toy_checkpoint(folder: Path) -> Path:
    letters = string.ascii_letters + string.digits + string.punctuation + " "
    vocabulary = {letter: index for index, letter in enumerate(letters)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="?"))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))

    kv_width = WIDTH // HEADS * KV_HEADS
    shapes: dict[str, tuple[int, ...]] = {
        "model.embed_tokens": (len(letters), WIDTH),
        "model.norm": (WIDTH,),
        "lm_head": (len(letters), WIDTH),
    }
    for layer in range(LAYERS):
        for name, shape in {
            "input_layernorm": (WIDTH,),
            "self_attn.q_proj": (WIDTH, WIDTH),
            "self_attn.k_proj": (kv_width, WIDTH),
            "self_attn.v_proj": (kv_width, WIDTH),
            "self_attn.o_proj": (WIDTH, WIDTH),
            "post_attention_layernorm": (WIDTH,),
            "mlp.gate_proj": (MLP_WIDTH, WIDTH),
            "mlp.up_proj": (MLP_WIDTH, WIDTH),
            "mlp.down_proj": (WIDTH, MLP_WIDTH),
        }.items():
            shapes[f"model.layers.{layer}.{name}"] = shape
    random = np.random.default_rng(0)
    weights = {
        f"{name}.weight": random.normal(len(shape) == 1, 0.1, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    save_file(weights, str(folder / "model.safetensors"))

    config = {
        "model_type": "llama",
        "num_hidden_layers": LAYERS,
        "hidden_size": WIDTH,
        "intermediate_size": MLP_WIDTH,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "vocab_size": len(letters),
        "max_position_embeddings": 65536,
        "eos_token_id": None,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder
