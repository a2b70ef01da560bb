"""Compiles a Llama checkpoint, such as SmolLM2, to a library for `galop generate --library`.

The model is written with TVM's nn front end and its paged KV cache. The library takes the
checkpoint's own tensors, so nothing is converted. docs/mlc.md says what it must have.
"""

import argparse
import functools
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tvm
from tvm import relax, s_tir, te, tirx, topi
from tvm.relax.frontend import nn
from tvm.relax.frontend.nn import op
from tvm.relax.frontend.nn.llm.kv_cache import PagedKVCache, RopeMode, TIRPagedKVCache

LANES = 32  # of a dot product: a GPU's warp, or a few of a CPU's vectors
BAND_ROWS = 16  # of weights, which stay in a CPU's cache while the tokens pass
NEVER_FUSED = 8  # TVM's kOpaque


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    positions: int
    epsilon: float
    theta: float
    is_tied: bool
    dtype: str  # of the weights; sums are float32
    shards: int
    stages: int
    on_gpu: bool

    @property
    def cache_dtype(self) -> str:
        return "float16" if self.on_gpu else "float32"

    def first_layer(self, stage: int) -> int:
        return stage * self.layers // self.stages


def read_config(checkpoint: str, shards: int, stages: int, on_gpu: bool) -> Config:
    path = Path(checkpoint, "config.json")
    if not path.parent.exists():
        from huggingface_hub import hf_hub_download

        path = Path(hf_hub_download(checkpoint, path.name))
    given = json.loads(path.read_text(encoding="utf-8-sig"))
    rope = given.get("rope_parameters") or given.get("rope_scaling") or {}
    is_plain = (
        given["model_type"] == "llama"
        and given.get("hidden_act", "silu") == "silu"
        and rope.get("rope_type", rope.get("type", "default")) == "default"
        and not any(given.get(key) for key in ("attention_bias", "mlp_bias"))
    )
    if not is_plain:
        raise ValueError("this takes a Llama with SiLU, no biases and no scaling of its RoPE")
    heads = given["num_attention_heads"]
    config = Config(
        layers=given["num_hidden_layers"],
        width=given["hidden_size"],
        mlp_width=given["intermediate_size"],
        heads=heads,
        kv_heads=given.get("num_key_value_heads") or heads,
        head_dim=given.get("head_dim") or given["hidden_size"] // heads,
        vocabulary=given["vocab_size"],
        positions=given["max_position_embeddings"],
        epsilon=given["rms_norm_eps"],
        theta=rope.get("rope_theta", given.get("rope_theta", 10000)),
        is_tied=given.get("tie_word_embeddings", False),
        dtype=given.get("dtype") or given.get("torch_dtype", "float32"),
        shards=shards,
        stages=stages,
        on_gpu=on_gpu,
    )
    if shards < 1 or config.kv_heads % shards or config.mlp_width % shards:
        raise ValueError(f"--shards must divide {math.gcd(config.kv_heads, config.mlp_width)}")
    if not 1 <= stages <= config.layers:
        raise ValueError(f"--stages must be from 1 to {config.layers}")
    return config


@functools.cache
def product(rows: int, columns: int, config: Config) -> Any:
    """y = x @ w.T, which widens each weight as it reads it. TVM's own schedule for a CPU would
    not use vectors."""
    x = te.placeholder((1, tirx.Var("tokens", "int64"), columns), "float32")
    w = te.placeholder((rows, columns), config.dtype)
    k = te.reduce_axis((0, columns))
    y = te.compute(
        (1, x.shape[1], rows),
        lambda _, token, row: te.sum(x[0, token, k] * w[row, k].astype("float32"), k),
        "y",
    )
    schedule = s_tir.Schedule(te.create_prim_func([x, w, y]))
    _, token, row, column = schedule.get_loops(schedule.get_sblock("y"))
    schedule.reorder(row, token)
    _, lane = schedule.split(column, [None, LANES])
    if config.on_gpu:
        for loop, axis in [(row, "blockIdx.x"), (token, "blockIdx.y"), (lane, "threadIdx.x")]:
            schedule.bind(loop, axis)
    else:
        # With tokens innermost, LLVM would first widen a whole row, and read it out of order.
        band, row = schedule.split(row, [None, math.gcd(rows, BAND_ROWS)])
        schedule.reorder(token, row)
        partial = schedule.rfactor(lane, -1)
        *_, band, _, row, _, lane = schedule.get_loops(partial)
        schedule.reverse_compute_at(schedule.get_sblock("y"), row)
        schedule.vectorize(lane)
        schedule.parallel(band)
    function = schedule.mod["main"].without_attr("global_symbol")
    return function.with_attr({"tirx.is_scheduled": True, "op_pattern": NEVER_FUSED})


class Matrix(nn.Module):  # type: ignore[misc]
    """This worker's part of a linear layer. `axis` is the one that is cut, if any."""

    def __init__(self, config: Config, rows: int, columns: int, axis: int | None = None) -> None:
        shape = [rows, columns]
        if axis is not None:
            shape[axis] //= config.shards
        self.config = config
        self.weight = nn.Parameter(shape, config.dtype)
        self.weight.attrs["axis"] = axis

    def forward(self, x: Any) -> Any:
        rows, columns = self.weight.shape
        like = nn.Tensor.placeholder([1, x.shape[1], rows], "float32")
        y = op.tensor_ir_op(product(rows, columns, self.config), "product", [x, self.weight], like)
        is_partial = self.weight.attrs["axis"] == 1 and self.config.shards > 1
        return op.ccl_allreduce(y, "sum") if is_partial else y


class Norm(nn.Module):  # type: ignore[misc]
    def __init__(self, config: Config) -> None:
        self.epsilon = config.epsilon
        self.weight = nn.Parameter([config.width], config.dtype)

    def forward(self, x: Any) -> Any:
        return op.tensor_expr_op(self.compute, "norm", [x, self.weight])

    def compute(self, x: Any, weight: Any) -> Any:
        k = te.reduce_axis((0, x.shape[2]))
        squares = te.compute(x.shape[:2], lambda b, t: te.sum(x[b, t, k] * x[b, t, k], k))
        return te.compute(
            x.shape,
            lambda b, t, i: (
                x[b, t, i]
                * te.rsqrt(squares[b, t] / int(x.shape[2]) + self.epsilon)
                * weight[i].astype("float32")
            ),
        )


class Attention(nn.Module):  # type: ignore[misc]
    def __init__(self, c: Config) -> None:
        self.config = c
        self.q_proj = Matrix(c, c.heads * c.head_dim, c.width, axis=0)
        self.k_proj = Matrix(c, c.kv_heads * c.head_dim, c.width, axis=0)
        self.v_proj = Matrix(c, c.kv_heads * c.head_dim, c.width, axis=0)
        self.o_proj = Matrix(c, c.width, c.heads * c.head_dim, axis=1)

    def forward(self, x: Any, cache: Any, layer: int) -> Any:
        c, tokens = self.config, x.shape[1]
        heads, kv_heads = c.heads // c.shards, c.kv_heads // c.shards
        qkv = op.concat([self.q_proj(x), self.k_proj(x), self.v_proj(x)], dim=2)
        qkv = qkv.astype(c.cache_dtype).reshape(1, tokens, heads + 2 * kv_heads, c.head_dim)
        y = cache.attention_with_fused_qkv(layer, qkv, heads, c.head_dim**-0.5)
        return self.o_proj(y.reshape(1, tokens, heads * c.head_dim).astype("float32"))


class MLP(nn.Module):  # type: ignore[misc]
    def __init__(self, c: Config) -> None:
        self.gate_proj = Matrix(c, c.mlp_width, c.width, axis=0)
        self.up_proj = Matrix(c, c.mlp_width, c.width, axis=0)
        self.down_proj = Matrix(c, c.width, c.mlp_width, axis=1)

    def forward(self, x: Any) -> Any:
        return self.down_proj(op.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, config: Config) -> None:
        self.input_layernorm, self.self_attn = Norm(config), Attention(config)
        self.post_attention_layernorm, self.mlp = Norm(config), MLP(config)

    def forward(self, x: Any, cache: Any, layer: int) -> Any:
        x = x + self.self_attn(self.input_layernorm(x), cache, layer)
        return x + self.mlp(self.post_attention_layernorm(x))


class Body(nn.Module):  # type: ignore[misc]
    def __init__(self, config: Config) -> None:
        self.embed_tokens = Matrix(config, config.vocabulary, config.width)
        self.layers = nn.ModuleList([Layer(config) for _ in range(config.layers)])
        self.norm = Norm(config)


class Llama(nn.Module):  # type: ignore[misc]
    """Its parameters have the checkpoint's names."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.model = Body(config)
        if not config.is_tied:
            self.lm_head = Matrix(config, config.vocabulary, config.width)

    def embed(self, ids: Any) -> Any:
        def look_up(table: Any, ids: Any) -> Any:
            shape = (ids.shape[0], table.shape[1])
            return te.compute(shape, lambda t, i: table[ids[t], i].astype("float32"))

        return op.tensor_expr_op(look_up, "look_up", [self.model.embed_tokens.weight, ids])

    def run_stage(self, stage: int, x: Any, cache: Any) -> Any:
        c = self.config
        for layer in range(c.first_layer(stage), c.first_layer(stage + 1)):
            x = self.model.layers[layer](x, cache, layer)
        if stage < c.stages - 1:
            return x

        def last_token(x: Any) -> Any:
            return te.compute((1, 1, c.width), lambda b, _, i: x[b, x.shape[1] - 1, i])

        head = self.model.embed_tokens if c.is_tied else self.lm_head
        return head(self.model.norm(op.tensor_expr_op(last_token, "last_token", [x])))

    def stages_of(self, parameter: str) -> list[int]:
        c = self.config
        if "layers." in parameter:
            layer = int(parameter.split(".")[2])
            return [max(stage for stage in range(c.stages) if c.first_layer(stage) <= layer)]
        return list(range(c.stages)) if "embed_tokens" in parameter else [c.stages - 1]


def export(model: Llama) -> tuple[Any, Any]:
    """A module with `embed` and a function for each stage, and the list of their parameters."""
    c = model.config
    packed = {"$": {"param_mode": "packed", "effect_mode": "none"}}
    spec = {"embed": {"ids": nn.spec.Tensor(["tokens"], "int32")} | packed}
    for stage in range(c.stages):
        setattr(model, f"stage{stage}", functools.partial(model.run_stage, stage))
        spec[f"stage{stage}"] = packed | {
            "x": nn.spec.Tensor([1, "tokens", c.width], "float32"),
            "cache": nn.spec.Object(object_type=PagedKVCache),
        }
    module, parameters = model.export_tvm(spec)
    return module, parameters


def add_pipeline(builder: Any, module: Any, c: Config) -> None:
    """`prefill` and `decode`, in which each group of workers runs its own stage."""
    tokens = tirx.Var("tokens", "int64")
    rows = relax.TensorType((1, tokens, c.width), "float32")
    attrs = {"num_input": 2}  # so the parameters go unchecked: those of other stages are None

    def inputs() -> list[Any]:
        types = {"x": rows, "cache": relax.AnyType(), "parameters": module["embed"].params[1].ty}
        return [relax.Var(name, kind) for name, kind in types.items()]

    links = []
    for stage in range(c.stages):
        x, cache, parameters = arguments = inputs()
        with builder.function(f"link{stage}", arguments, attrs, pure=False):
            if stage > 0:
                x = builder.emit(
                    relax.call_dps_packed("runtime.disco.recv_from_prev_group", [], out_ty=rows)
                )
            function = module.get_global_var(f"stage{stage}")
            y = builder.emit(function(x, cache, parameters))
            if stage < c.stages - 1:
                builder.emit(relax.ExternFunc("runtime.disco.send_to_next_group")(y))
            links.append(builder.emit_func_output((y, cache)))
    for name in ("prefill", "decode"):
        arguments = inputs()
        with builder.function(name, arguments, attrs, pure=False):
            calls = relax.Tuple([relax.Tuple([link, *arguments]) for link in links])
            dispatch = relax.op.call_builtin_with_ctx(
                "mlc.multi_gpu.DispatchFunctionByGroup", [calls], ty_args=relax.AnyType()
            )
            builder.emit_func_output(links[0](*arguments) if c.stages == 1 else dispatch)


def add_cache(builder: Any, c: Config, target: Any) -> None:
    names = ["max_batch_size", "max_total_seq_len", "prefill_chunk_size", "page_size"]
    sizes = {name: tirx.Var(name, "int64") for name in [*names, "support_sliding_window"]}
    shapes = [relax.Var(f"{name}_", relax.ShapeType([size])) for name, size in sizes.items()]
    with builder.function("create_tir_paged_kv_cache", shapes):
        cache = TIRPagedKVCache(
            attn_kind="mha",
            **sizes,
            layer_partition=relax.ShapeExpr([c.first_layer(i) for i in range(c.stages + 1)]),
            num_hidden_layers=c.layers,
            num_attention_heads=c.heads // c.shards,
            num_key_value_heads=c.kv_heads // c.shards,
            qk_head_dim=c.head_dim,
            v_head_dim=c.head_dim,
            mla_original_qk_head_dim=0,
            mla_original_v_head_dim=0,
            rope_mode=RopeMode.NORMAL,
            rope_scale=1,
            rope_theta=c.theta,
            rope_scaling={},
            rope_ext_factors=relax.prim_value(0),
            rotary_dim=c.head_dim,
            enable_disaggregation=False,
            dtype=c.cache_dtype,
            target=target,
        )
        builder.emit_func_output(cache._expr)


@functools.cache
def add_sharding(builder: Any, part: tuple[int, ...], axis: int, c: Config) -> dict[str, Any]:
    """A function that puts each worker's part of a matrix first, and the step that calls it."""
    name = f"shard_{part[0]}x{part[1]}_along_{axis}"
    whole = te.placeholder([n * c.shards if i == axis else n for i, n in enumerate(part)], c.dtype)
    parts = topi.reshape(whole, (*part[:axis], c.shards, *part[axis:]))
    parts = topi.transpose(parts, (1, 0, 2)) if axis else parts
    builder.add_func(te.create_prim_func([whole, parts]).with_attr("global_symbol", name), name)
    return {"func_name": name, "out_shape": [c.shards, *part], "out_dtype": c.dtype}


def add_metadata(builder: Any, model: Llama, parameters: Any, chunk: int) -> None:
    c = model.config

    def describe(name: str, parameter: Any) -> dict[str, Any]:
        shape, axis = tuple(parameter.shape), parameter.attrs.get("axis")
        is_whole = axis is None or c.shards == 1
        return {
            "name": name,
            "shape": shape,
            "dtype": c.dtype,
            "pipeline_stages": model.stages_of(name),
            "preprocs": [] if is_whole else [add_sharding(builder, shape, axis, c)],
        }

    metadata = {
        "tensor_parallel_shards": c.shards,
        "pipeline_parallel_stages": c.stages,
        "prefill_chunk_size": chunk,
        "context_window_size": c.positions,
        "params": [describe(*each) for each in parameters],
    }
    with builder.function("_metadata", []):
        builder.emit_func_output(tvm.ir.StringImm(json.dumps(metadata)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder, or an id on the Hugging Face hub")
    parser.add_argument("library", type=Path, help="the file to write, such as llama.so")
    parser.add_argument("--shards", type=int, default=1, help="workers that split each layer")
    parser.add_argument("--stages", type=int, default=1, help="groups that split the layers")
    parser.add_argument("--chunk", type=int, default=256, help="the most tokens in one call")
    parser.add_argument("--arch", help="a GPU's, such as sm_90; by default it is for this CPU")
    options = parser.parse_args()
    try:
        config = read_config(options.checkpoint, options.shards, options.stages, bool(options.arch))
    except (OSError, ValueError) as error:
        parser.error(str(error))

    gpu = {"kind": "cuda", "arch": options.arch, "host": {"kind": "llvm"}}
    target = tvm.target.Target(gpu) if options.arch else tvm.target.Target.from_device(tvm.cpu())
    with target:
        model = Llama(config)
        module, parameters = export(model)
        builder = relax.BlockBuilder(module)
        add_pipeline(builder, module, config)
        add_cache(builder, config, target)
        add_metadata(builder, model, parameters, options.chunk)
        tvm.compile(builder.finalize(), target).export_library(str(options.library))


if __name__ == "__main__":
    main()
