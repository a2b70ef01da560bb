"""Every block of code in the docs is a quotation from an example, and every example is run."""

import json
import os
import re
import sys
import textwrap

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import BUILD, DEVICES, ROOT, SANITIZED, assert_refused, launch, run, succeed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\S*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
BUILT = BUILD / "manual"
MODEL = BUILT / "model.so"
WITH_PACKAGE = os.environ | {"PYTHONPATH": str(BUILD / "python")}
needs_package = pytest.mark.skipif(SANITIZED, reason="Python cannot load a sanitized library")

OUTPUTS = {
    "communicator": "3\n3\n3\n",
    "own_worker": "4 workers\n",
    "posting": "11 10\n",
    "symmetric": "101\n102\n100\n",
    "tensors": "4 5 6\n",
    "values": "hello, worker 7\n",
}
OUTPUTS_ON_EACH_DEVICE = {
    "memory": "0 live, 4096 at most\nmemory\n",
    "streams": "7 7 7 7\n",
}
ENGINE_TEST = (
    "python/test_api_engine.py::test_the_engine_gives_the_right_tokens_though_a_worker_is_killed"
)
# The rest, and the test that runs each.
TESTS = {
    "first/first.c": "examples/test_manual.py::test_the_first_program",
    "manual/check.h": "examples/test_manual.py::test_a_failure_ends_a_program_with_its_message",
    "manual/kernel.c": "examples/test_manual.py::test_a_kernel",
    "manual/library.c": "examples/test_manual.py::test_a_library",
    "manual/model.c": "examples/test_manual.py::test_a_layer",
    "manual/mpi_job.c": "examples/test_manual.py::test_a_job",
    "manual/scale.cu": "examples/test_manual.py::test_a_kernel",
    "manual/session.c": "examples/test_manual.py::test_a_layer",
    "manual/weights.c": "examples/test_manual.py::test_weights",
    "python/data_parallel.py": "python/test_api_torch.py::test_a_communicator_under_torchrun",
    "python/disco_session.py": "tvm/test_tvm.py::test_the_disco_example",
    "python/engine.py": ENGINE_TEST,
    "python/llama_shard.py": ENGINE_TEST,
    "python/objects.py": "examples/test_manual.py::test_objects_in_python",
    "python/first.py": (
        "python/test_api_session.py::test_the_manual_shows_the_first_example_and_it_works"
    ),
    "python/layer.py": "examples/test_manual.py::test_a_layer_in_python",
    "python/mpi_job.py": "examples/test_manual.py::test_a_job_in_python",
    "python/posting.py": "examples/test_manual.py::test_posting_in_python",
    "python/new_weights.py": "python/test_api_memory.py::test_new_weights_are_split_differently",
    "python/torch_allocator.py": (
        "python/test_api_gpu.py::test_a_model_trains_to_the_same_losses_on_the_pool"
    ),
}
EXAMPLES = [*TESTS, *(f"manual/{name}.c" for name in OUTPUTS | OUTPUTS_ON_EACH_DEVICE)]


def quotes(block, source):
    """Whether `block` is a run of the lines of `source`, at any indentation."""
    wanted, whole = textwrap.dedent(block), source.splitlines(keepends=True)
    count = len(block.splitlines())
    runs = (whole[at : at + count] for at in range(len(whole)))
    return any(textwrap.dedent("".join(lines)) == wanted for lines in runs)


def unchecked_blocks(page):
    sources = [(ROOT / "examples" / name).read_text() for name in EXAMPLES]
    return [
        block
        for language, block in FENCE.findall(page)
        if language not in ("sh", "cmake", "json", "text")
        and (language or re.search(r"galop[._][\w.]+\(|;$|^import ", block, re.MULTILINE))
        and not any(quotes(block, source) for source in sources)
    ]


@pytest.mark.heavy
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_of_code_is_from_an_example(page):
    assert unchecked_blocks(page.read_text()) == []


@pytest.mark.parametrize("language", ["c", "C", "python", "cuda", ""])
def test_a_block_from_no_example_is_noticed(language):
    assert unchecked_blocks(f"```{language}\ngalop_release(row);\n```\n") == []
    assert unchecked_blocks(f"```{language}\ngalop_release(rows);\n```\n")


def test_every_example_has_a_test():
    files = [
        str(path.relative_to(ROOT / "examples"))
        for folder in ("first", "manual", "python")
        for path in (ROOT / "examples" / folder).iterdir()
        if path.suffix in (".c", ".cu", ".h", ".py")
    ]
    assert sorted(files) == sorted(EXAMPLES)
    for test in TESTS.values():
        path, name = test.split("::")
        assert f"def {name}(" in (ROOT / "tests" / path).read_text()


def test_the_first_program():
    assert succeed(BUILD / "first").stdout == "3 6 9 12\n"


@pytest.mark.parametrize("name", OUTPUTS)
def test_output(name):
    assert succeed(BUILT / name).stdout == OUTPUTS[name]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", OUTPUTS_ON_EACH_DEVICE)
def test_output_on_each_device(name, device):
    assert succeed(BUILT / name, device).stdout == OUTPUTS_ON_EACH_DEVICE[name]


@needs_package
def test_posting_in_python():
    script = ROOT / "examples/python/posting.py"
    assert succeed(sys.executable, script, env=WITH_PACKAGE).stdout == "0 [2. 2. 2.]\n"


@needs_package
def test_objects_in_python():
    result = succeed(sys.executable, ROOT / "examples/python/objects.py", env=WITH_PACKAGE)
    assert result.stdout == "[{'count': 15}, {'count': 16}]\n"


def test_a_library():
    assert succeed(BUILT / "library", MODEL).stdout == "matvec\n"


def test_a_failure_ends_a_program_with_its_message(tmp_path):
    assert_refused(run(BUILT / "library", "absent.so", cwd=tmp_path), "not found: ", "absent.so")


@pytest.mark.gpu
def test_a_kernel():
    assert succeed(BUILT / "kernel", BUILT / "scale.ptx").stdout == "2 1998\n"


def test_weights(tmp_path):
    matrix = np.arange(2 * 320, dtype=np.float32).reshape(2, 320)
    (tmp_path / "checkpoint").mkdir()
    tensors = {"model.layers.0.self_attn.o_proj.weight": matrix}
    save_file(tensors, tmp_path / "checkpoint/model.safetensors")
    assert succeed(BUILT / "weights", cwd=tmp_path).stdout == "columns 256 to 320\n"
    np.testing.assert_array_equal(np.load(tmp_path / "part.npy"), matrix[:, 256:])


def check_layer(folder, *command, **options):
    w, x = np.arange(14, dtype=np.float32).reshape(2, 7), np.arange(7, dtype=np.float32)
    np.save(folder / "w.npy", w)
    np.save(folder / "x.npy", x)
    result = succeed(*command, MODEL, cwd=folder, **options)
    assert list(map(float, re.findall(r"[\d.]+", result.stdout))) == (w @ x).tolist()
    assert re.match(r"worker \d: .*matvec: ", result.stderr)
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert [event.get("name") for event in events].count("matvec") == 3


def test_a_layer(tmp_path):
    check_layer(tmp_path, BUILT / "session")


@pytest.mark.heavy
@needs_package
def test_a_layer_in_python(tmp_path):
    check_layer(tmp_path, sys.executable, ROOT / "examples/python/layer.py", env=WITH_PACKAGE)


def output_of_job(*command, **options):
    result = launch("mpiexec-mpich", 3, *command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.heavy
def test_a_job():
    assert output_of_job(BUILT / "mpi_job") == "3 workers\n"


@pytest.mark.heavy
@needs_package
def test_a_job_in_python():
    output = output_of_job(sys.executable, ROOT / "examples/python/mpi_job.py", env=WITH_PACKAGE)
    assert output == "3 workers\ntheir ranks add up to 3\n"
