"""Random bfloat16 weights of a published shape, as Galop, llama.cpp and transformers take them."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import peers
from checkpoints import SMOLLM2_SHAPE

LLAMA3: dict[str, Any] = {
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
}
SHAPES = {
    "135m": SMOLLM2_SHAPE,
    "1b": LLAMA3
    | {"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192}
    | {"tie_word_embeddings": True},
    "8b": LLAMA3 | {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336},
}
PERIOD = 16_777_259  # a prime, so that no two rows of a matrix are equal
SHIFT = 4096


class Weights:
    """Each tensor is a window on one random sequence, so the 8B shape takes 3 GB and no time."""

    def __init__(self, shape: str, device: str) -> None:
        self.config = LlamaConfig(**SHAPES[shape], dtype="bfloat16")
        with torch.device("meta"):
            self.reference = LlamaForCausalLM(self.config).float().eval()
        sizes = {name: weight.shape for name, weight in self.reference.named_parameters()}
        length = max(size.numel() for size in sizes.values()) + SHIFT * len(sizes)
        torch.manual_seed(0)
        period = (torch.randn(PERIOD) * self.config.hidden_size**-0.5).bfloat16()
        sequence = period.repeat(length // PERIOD + 1)

        def windows(values: Any) -> dict[str, Any]:
            return {
                name: values[SHIFT * i :][: size.numel()].view(size)
                if len(size) > 1
                else (1 + values[SHIFT * i :][: size.numel()]).bfloat16().to(values.dtype)
                for i, (name, size) in enumerate(sizes.items())
            }

        self.tensors = windows(sequence)
        wide = windows(sequence.to(device).float())
        wide.setdefault("lm_head.weight", wide["model.embed_tokens.weight"])
        self.reference.load_state_dict(wide, assign=True)
        rotary = self.reference.model.rotary_emb
        self.reference.model.rotary_emb = type(rotary)(self.config).to(device)

    def bytes_per_token(self) -> int:
        """Decoding reads every weight, except an embedding that is not also the output's."""
        unread = 0 if self.config.tie_word_embeddings else self.tensors["lm_head.weight"].nbytes
        return int(sum(tensor.nbytes for tensor in self.tensors.values()) - unread)

    def save(self, folder: Path) -> None:
        self.config.architectures = ["LlamaForCausalLM"]
        self.config.save_pretrained(folder)
        with ThreadPoolExecutor() as pool:
            jobs = [
                pool.submit(self.save_safetensors, folder / "model.safetensors"),
                pool.submit(self.save_gguf, folder / "model.gguf"),
            ]
        for job in jobs:
            job.result()

    def save_safetensors(self, path: Path) -> None:
        """The `safetensors` package refuses tensors that overlap in memory."""
        entries, end = {}, 0
        for name, tensor in self.tensors.items():
            offsets = [end, end := end + tensor.nbytes]
            entries[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": offsets}
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)
        with path.open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            for tensor in self.tensors.values():
                file.write(tensor.view(torch.uint8).numpy())

    def save_gguf(self, path: Path) -> None:
        sys.path.append(str(peers.install_gguf()))
        import gguf

        config = self.config
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
        writer.add_tokenizer_model("no_vocab")
        writer.add_vocab_size(config.vocab_size)
        writer.add_context_length(config.max_position_embeddings)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
        for name, tensor in self.tensors.items():
            if "q_proj" in name or "k_proj" in name:  # llama.cpp's RoPE turns neighbouring rows
                halves = tensor.view(-1, 2, config.head_dim // 2, config.hidden_size)
                tensor = halves.transpose(1, 2).reshape(tensor.shape)
            theirs = names.get_name(name, try_suffixes=[".weight"])
            if tensor.ndim == 1:
                writer.add_tensor(theirs, tensor.float().numpy())
            else:
                data = tensor.view(torch.uint8).numpy()
                writer.add_tensor(theirs, data, raw_dtype=gguf.GGMLQuantizationType.BF16)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
