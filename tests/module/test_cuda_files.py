"""A CUDA module as a file of code and a .tvm_meta.json."""

import json

import pytest
from cuda_tool import PTX, SCALE, tool, tool_refuses

from harness import galop

ENTRY = {
    "name": "scale",
    "arg_types": ["handle", "float32", "int32"],
    "launch_param_tags": ["blockIdx.x", "threadIdx.x"],
    "arg_extra_tags": [0, 0, 0],
}


@pytest.fixture
def code(tmp_path):
    path = tmp_path / "k.ptx"
    path.write_text(PTX)
    return path


def table_of(path):
    return json.loads(path.with_suffix(".tvm_meta.json").read_text())["func_info"]


def with_metadata(code, text):
    code.with_suffix(".tvm_meta.json").write_bytes(text.encode() if isinstance(text, str) else text)
    return code


def with_entry(code, entry, name="scale"):
    return with_metadata(code, json.dumps({"func_info": {name: entry}}))


@pytest.mark.parametrize(
    ("name", "metadata"),
    [("a.b.ptx", "a.b.tvm_meta.json"), ("plain", "plain.tvm_meta.json")],
)
def test_saved_files_load_as_the_same_module(code, tmp_path, name, metadata):
    folder = tmp_path / "a folder.d"
    folder.mkdir()
    tool("load", code, *SCALE, "save", folder / name, "serialize", tmp_path / "first")
    assert sorted(path.name for path in folder.iterdir()) == sorted([name, metadata])
    assert (folder / name).read_text() == PTX
    assert json.loads((folder / metadata).read_text())["func_info"] == {"scale": ENTRY}
    tool("load", folder / name, "serialize", tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_older_and_terser_metadata_is_read(code, tmp_path):
    entry = {"arg_types": ENTRY["arg_types"], "thread_axis_tags": ["threadIdx.y"]}
    tile = {"arg_types": ["int32", "tensormap"]}
    text = json.dumps({"func_info": {"scale": entry, "tile": tile}}, indent=1)
    tool("load", with_metadata(code, "\ufeff" + text.replace("\n", "\r\n")), "save", tmp_path / "o")
    table = table_of(tmp_path / "o")
    assert table["scale"] == ENTRY | {"launch_param_tags": ["threadIdx.y"], "arg_extra_tags": []}
    assert table["tile"]["arg_types"] == ["int32", "handle"]
    assert table["tile"]["arg_extra_tags"] == [0, 1]


def test_what_tvm_lists_harmlessly_is_accepted(code, tmp_path):
    """Its tables have device functions, and Triton's constants as surplus arguments."""
    table = {
        "scale": ENTRY | {"name": "", "arg_types": ["handle", "float32", "int64", "int64"]},
        "helper": ENTRY | {"arg_types": ["float16"], "launch_param_tags": [], "arg_extra_tags": []},
    }
    tool("load", with_metadata(code, json.dumps({"func_info": table})), "save", tmp_path / "o")
    assert table_of(tmp_path / "o") == table


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (5, 'has no "arg_types"'),
        (ENTRY | {"name": 5}, '"name" is not a string'),
        (ENTRY | {"arg_types": "handle"}, '"arg_types" is not a list of strings'),
        (ENTRY | {"arg_types": ["handle", "float32x4"]}, "parameter 1 has the type 'float32x4'"),
        (ENTRY | {"arg_types": ["handle\0"]}, "the type 'handle???'"),
        (ENTRY | {"launch_param_tags": [None]}, '"launch_param_tags" is not a list of strings'),
        (ENTRY | {"launch_param_tags": ["vthread"]}, "'vthread' is unknown"),
        (ENTRY | {"arg_extra_tags": ["1"]}, "not a list of integers"),
        (ENTRY | {"arg_extra_tags": [0, 1]}, "parameter 1 (float32) has the extra tag 1"),
        (ENTRY | {"arg_extra_tags": [0] * 4}, "more extra tags than its 3 parameters"),
    ],
)
def test_a_bad_entry_is_refused(code, entry, cause):
    tool_refuses(["load", with_entry(code, entry)], "k.tvm_meta.json: kernel 'scale'", cause)


def test_bad_metadata_is_refused(code):
    whole = json.dumps({"func_info": {"scale": ENTRY}})
    for text, cause in [
        ("", "is empty"),
        (whole[:-9], "bad JSON at line 1"),
        ('{"\\\n', "invalid string sequence"),
        (whole.encode("utf-16"), "UTF-16"),
        ('{"func_info": []}', 'no object "func_info"'),
    ]:
        tool_refuses(["load", with_metadata(code, text)], "k.tvm_meta.json", cause)
    code.with_suffix(".tvm_meta.json").unlink()
    code.with_suffix(".tvm_meta.json").symlink_to("gone")
    tool_refuses(["load", code], "k.tvm_meta.json")


def test_metadata_of_other_code_is_refused(code):
    tool_refuses(["load", with_entry(code, ENTRY, "shift")], code, "has no kernel 'shift'")
    short = {"arg_types": ["handle"]}
    tool_refuses(["load", with_entry(code, short)], code, "1 parameters, but the code takes 3")


def test_a_file_over_the_limit_is_not_read(code):
    with code.open("ab") as file:
        file.truncate((4 << 30) + 1)
    tool_refuses(["load", code], "the limit for CUDA code is 4 GiB")


def test_the_extension_must_fit_the_code(code, tmp_path):
    for name in ["o.cubin", "o.cu"]:
        tool_refuses(["load", code, "save", tmp_path / name], "belongs in a .ptx file")
    tool_refuses(["load", code, "save", tmp_path / "no" / "o.ptx"], "cannot write")
    assert list(tmp_path.iterdir()) == [code]


def test_source_is_loaded_compiled_and_saved(tmp_path):
    source, copy, cubin = (tmp_path / name for name in ["k.cu", "copy.cu", "k2.cubin"])
    source.write_text('extern "C" __global__ void scale(float *x, float factor, int count) {}')
    tool_refuses(["load", source, "save", cubin], "belongs in a .cu file")
    tool("load", source, *SCALE, "compile", "sm_90", "save", cubin, "save", copy)
    assert copy.read_text() == source.read_text()
    assert table_of(copy) == table_of(cubin) == {"scale": ENTRY}
    listing = json.loads(galop("inspect", cubin, "--json").stdout)
    assert listing == {"kind": "cubin", "functions": ["scale"]}
    assert galop("inspect", source).stdout == "scale\n"
