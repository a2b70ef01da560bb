"""One worker's share of a Llama model with plain rotary embeddings, such as SmolLM2, in PyTorch.

Each worker has some of the attention heads, some of the MLP's columns and some of the vocabulary.
"""

import json
import os
from pathlib import Path

import torch
from torch.nn import functional

import galop

Cache = list[tuple[torch.Tensor, torch.Tensor]]  # each layer's keys and values


class Shard:
    def __init__(self, folder: Path) -> None:
        worker = galop.current_worker()
        assert worker
        config = json.loads((folder / "config.json").read_text())
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        if config["model_type"] != "llama" or rope.get("rope_type", "default") != "default":
            raise ValueError("this example runs only Llama models with plain rotary embeddings")
        heads, pairs = config["num_attention_heads"], config["num_key_value_heads"]
        if worker.workers > pairs:
            raise ValueError(f"{pairs} key-value heads are too few for {worker.workers} workers")
        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // worker.workers))
        self.worker, self.epsilon = worker, config.get("rms_norm_eps", 1e-6)
        self.head_size = config.get("head_dim") or config["hidden_size"] // heads
        theta = rope.get("rope_theta") or config.get("rope_theta", 10000)
        exponents = torch.arange(0, self.head_size, 2, device=worker.device) / self.head_size
        self.frequencies = 1 / theta**exponents
        weights = galop.Weights(folder)

        def read(name: str, axis: int | None = None, unit: int = 1) -> torch.Tensor:
            """All of a weight, or this worker's part along `axis`."""
            name, part = f"{name}.weight", None
            if axis is not None:
                part = galop.split(weights.info(name).shape[axis], worker.workers, worker.id, unit)
            tensor = weights.read(name, part, axis or 0)
            return torch.from_dlpack(tensor).to(worker.device, torch.float32)

        group = heads // pairs * self.head_size  # the query heads that share a key-value head
        self.layers = [
            {
                "attention_norm": read(f"{layer}.input_layernorm"),
                "query": read(f"{layer}.self_attn.q_proj", 0, group),
                "key": read(f"{layer}.self_attn.k_proj", 0, self.head_size),
                "value": read(f"{layer}.self_attn.v_proj", 0, self.head_size),
                "out": read(f"{layer}.self_attn.o_proj", 1, group),
                "mlp_norm": read(f"{layer}.post_attention_layernorm"),
                "gate": read(f"{layer}.mlp.gate_proj", 0),
                "up": read(f"{layer}.mlp.up_proj", 0),
                "down": read(f"{layer}.mlp.down_proj", 1),
            }
            for layer in map("model.layers.{}".format, range(config["num_hidden_layers"]))
        ]
        self.final_norm = read("model.norm")
        self.words = galop.split(config["vocab_size"], worker.workers, worker.id)
        self.embedding = read("model.embed_tokens", 0)
        self.head = self.embedding if config.get("tie_word_embeddings") else read("lm_head", 0)
        self.caches: dict[int, Cache] = {}

    def step(self, request: int, position: int, inputs: list[list[int]]) -> int:
        """Runs each list of tokens in turn, from `position` on, and gives the next token."""
        if position == 0:
            nothing = self.head.new_empty(0)
            self.caches[request] = [(nothing, nothing)] * len(self.layers)
        for tokens in inputs:
            x = self.forward(self.caches[request], position, tokens)
            position += len(tokens)
        return self.most_likely(x[-1])

    def forget(self, request: int) -> None:
        self.caches.pop(request, None)

    def forward(self, cache: Cache, position: int, tokens: list[int]) -> torch.Tensor:
        rows = torch.tensor(tokens, device=self.worker.device) - self.words.start
        ours = (rows >= 0) & (rows < len(self.words))
        x = self.sum(self.embedding[rows * ours] * ours[:, None])
        seen = torch.arange(position + len(tokens), device=x.device)
        angles = (seen[position:, None] * self.frequencies).repeat(1, 2)
        cos, sin, mask = angles.cos(), angles.sin(), seen <= seen[position:, None]

        def rotate(heads: torch.Tensor) -> torch.Tensor:
            first, second = heads.chunk(2, -1)
            return heads * cos + torch.cat([-second, first], -1) * sin

        for index, layer in enumerate(self.layers):
            y = self.norm(x, layer["attention_norm"])
            query, key, value = (
                (y @ layer[name].T).unflatten(1, (-1, self.head_size)).transpose(0, 1)[None]
                for name in ["query", "key", "value"]
            )
            keys, values = cache[index]
            keys, values = torch.cat([keys, rotate(key)], 2), torch.cat([values, value], 2)
            cache[index] = keys, values
            y = functional.scaled_dot_product_attention(
                rotate(query), keys, values, mask, enable_gqa=True
            )
            x = x + self.sum(y[0].transpose(0, 1).flatten(1) @ layer["out"].T)
            y = self.norm(x, layer["mlp_norm"])
            y = functional.silu(y @ layer["gate"].T) * (y @ layer["up"].T)
            x = x + self.sum(y @ layer["down"].T)
        return x

    def most_likely(self, x: torch.Tensor) -> int:
        logit, row = (self.head @ self.norm(x, self.final_norm)).max(0)
        ours = torch.tensor([float(logit), self.words[int(row)]], dtype=torch.float64)
        everyones = ours.new_empty(self.worker.workers, 2)
        self.worker.world.allgather(ours, everyones)
        return int(everyones[everyones[:, 0].argmax(), 1])

    def norm(self, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, weight.shape, weight, self.epsilon)

    def sum(self, x: torch.Tensor) -> torch.Tensor:
        self.worker.world.allreduce(x)
        return x
