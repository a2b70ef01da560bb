"""Small checkpoints of every supported kind, each made from a seed, and written as people do."""

import json
import random

VOCABULARY = 203
FAMILIES = ["llama", "mistral", "qwen2", "qwen3"]
DTYPES = ["float32", "bfloat16", "float32", "float16", "float32"]
ROPES = [None, "default", "linear", "dynamic", "llama3", "yarn", "longrope"]
PROMPT_LENGTHS = [9, 1, 300, 45, 1100, 70, 23, 520, 5]  # the chunks are of 256 and 1024 tokens
NEW_TOKENS = 10


def some(draw, **choices):
    """Each setting is left out, or takes one of its values."""
    return {key: draw.choice(values) for key, values in choices.items() if draw.random() < 0.6}


def draw_rope(draw, kind, head_dim, length):
    """The unscaled length ends inside the prompt, or among the new tokens."""
    trained = draw.choice([length // 3 + 1, length - NEW_TOKENS // 2])
    rope = {draw.choice(["type", "rope_type"]): kind}
    root = {"max_position_embeddings": trained if kind in ("linear", "dynamic") else 4 * trained}
    (rope if kind and draw.random() < 0.5 else root).update(some(draw, rope_theta=[500, 1e6]))
    if kind not in (None, "default"):
        rope["factor"] = draw.choice([4, 5.5])
    if kind in ("llama3", "yarn", "longrope"):
        draw.choice([rope, rope, root])["original_max_position_embeddings"] = trained
    if kind == "llama3":
        rope |= {"low_freq_factor": 0.5, "high_freq_factor": 4.0}
    if kind == "yarn":
        rope |= some(draw, beta_fast=[4, None], beta_slow=[0.5], truncate=[False, True])
        rope |= some(
            draw, mscale=[0.7], mscale_all_dim=[1.3, 0], attention_factor=[0.8, None, None]
        )
    if kind == "longrope":
        for key in ["short_factor", "long_factor"]:
            rope[key] = [draw.uniform(1, 5) for _ in range(head_dim // 2)]
    if draw.random() < 0.5:
        return root | {"rope_parameters": kind and rope} | some(draw, rope_scaling=[None, {}])
    root |= some(draw, rope_parameters=[{"rope_type": "default"}])
    return root | {"rope_scaling": kind and rope}


def draw_windows(draw, family, layers):
    if family == "llama":
        return some(draw, sliding_window=[None, 8192])
    window = {"sliding_window": draw.choice([2, 7, 33, 290])}
    if draw.random() < 0.3:
        types = [draw.choice(["full_attention", "sliding_attention"]) for _ in range(layers)]
        return window | {"use_sliding_window": True, "layer_types": types}
    if family == "mistral":
        return draw.choice([window, window, {"sliding_window": None}, {}])
    window["max_window_layers"] = draw.randrange(layers)
    return window | draw.choice(
        [{"use_sliding_window": True}, some(draw, use_sliding_window=[False])]
    )


def draw_config(draw, family, rope, length):
    layers = draw.randint(2, 4)
    heads, kv_heads = draw.choice([(4, 4), (4, 2), (6, 1), (6, 3), (8, 8), (14, 2)])
    head_dim = draw.choice([8, 10, 16, 24])
    config = {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": heads * head_dim,
        "intermediate_size": draw.choice([48, 70, 160]),
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": VOCABULARY,
        "initializer_range": 1.2 / (heads * head_dim) ** 0.5,
    }
    if (family, kv_heads) in [("llama", heads), ("mistral", 8)]:
        del config["num_key_value_heads"]
    elif kv_heads == heads and family != "mistral":
        config["num_key_value_heads"] = None
    config |= some(draw, head_dim=[6, 32, 64, 80, 128, 256])
    config |= some(draw, tie_word_embeddings=[True, True, False], rms_norm_eps=[1e-5, 0.01])
    config |= some(draw, attention_bias=[True, False], mlp_bias=[True, False])
    config |= some(draw, hidden_act=["silu", "swish"], _unread=[float("inf"), 10**30])
    config |= draw_windows(draw, family, layers)
    if family == "mistral" and "layer_types" in config:  # transformers then has no default
        config.setdefault("head_dim", head_dim)
    head_dim = config.get("head_dim", 128 if family == "qwen3" else head_dim)
    return config | draw_rope(draw, rope, head_dim, length)


def write_weights(draw, folder, dtype):
    import torch
    from safetensors.torch import save_file
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(draw.getrandbits(32))
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    tensors = {  # norms start as ones and biases as zeros, which would hide faults
        name: tensor + (tensor.ndim == 1) * 0.2 * torch.randn_like(tensor)
        for name, tensor in model.state_dict().items()
    }
    if model.config.tie_word_embeddings:
        match draw.choice(["embedding", "head", "both", "both, but different"]):
            case "embedding":
                del tensors["lm_head.weight"]
            case "head":
                del tensors["model.embed_tokens.weight"]
            case "both, but different":
                tensors["lm_head.weight"][VOCABULARY // 2] *= -1
    if draw.random() < 0.3:
        tensors = {name: x for name, x in tensors.items() if not name.endswith("o_proj.bias")}
    if "lm_head.weight" not in tensors and draw.random() < 0.7:  # saved from the base model
        tensors = {name.removeprefix("model."): tensor for name, tensor in tensors.items()}
    tensors = {name: tensor.to(getattr(torch, dtype)) for name, tensor in tensors.items()}
    if draw.random() < 0.3:
        tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(4)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def write_model(folder, seed):
    """Gives the type of its weights, and a prompt. The lists' lengths share no factor."""
    draw = random.Random(seed)
    family, dtype, rope, length = (
        choices[seed % len(choices)] for choices in (FAMILIES, DTYPES, ROPES, PROMPT_LENGTHS)
    )
    config = draw_config(draw, family, rope, length + NEW_TOKENS)
    (folder / "config.json").write_text(json.dumps(config))
    write_weights(draw, folder, dtype)
    return dtype, [draw.randrange(VOCABULARY) for _ in range(length)]
