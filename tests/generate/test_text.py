"""The text front end of `galop generate`."""

import json
import os
import random
import re
import select
import shutil
import signal
import socket
import sys

import pytest
from reference import GENERATE, edit_json, generate
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import chat
from default_model import DEFAULT_MODEL
from files import RefusalError
from harness import (
    BUILD,
    DEVICES,
    MPIS,
    ROOT,
    assert_refused,
    end_family,
    family,
    launch,
    run,
    start,
    succeed,
    wait_until,
)
from tokens import decode_stream, read_tokenizer

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}a:"
SPEEDS = r"\[prompt: \d+ tokens?, [\d.]+ tokens/s; decoding: \d+ tokens, [\d.]+ tokens/s.*\]\n"


@pytest.fixture(autouse=True)
def this_python(monkeypatch):
    monkeypatch.setenv("GALOP_PYTHON", sys.executable)


@pytest.fixture
def no_hub(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def chatty(toy):
    (toy / "chat_template.jinja").write_text(TEMPLATE)
    return toy


def continuation(folder, text, *options):
    """By way of --ids."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    output = generate(folder, tokenizer.encode(text).ids, *options).stdout
    return tokenizer.decode(list(map(int, output.split())))


@pytest.mark.heavy
@pytest.mark.parametrize("options", ["--workers 1", "--workers 6 --groups 2 --mode process"])
def test_the_real_model_answers(real_checkpoint, options):
    question = ["--chat", "--prompt", "What is the capital of France?"]
    result = succeed(*GENERATE, DEFAULT_MODEL, *question, *options.split())
    assert result.stdout == "The capital of France is Paris.\n"
    assert re.fullmatch(SPEEDS, result.stderr)


@pytest.mark.parametrize("device", DEVICES)
def test_a_prompt_is_continued(toy, device):
    options = ["--tokens", 9, "--temperature", 1, "--seed", 5, "--device", device]
    expected = "-a b" + continuation(toy, "-a b", *options) + "\n"
    result = succeed(*GENERATE, toy, "--prompt", "-a b", *options, "--stats", toy / "stats.json")
    assert result.stdout == expected
    assert re.fullmatch(SPEEDS, result.stderr) and "seed: 5" in result.stderr
    assert json.loads((toy / "stats.json").read_text())["new_tokens"] == 9
    assert succeed(*GENERATE, toy, *options, stdin="\ufeff-a b\r\n").stdout == expected


@pytest.mark.parametrize("mpi", MPIS)
def test_only_the_first_rank_of_an_mpi_job_speaks(toy, mpi):
    result = launch(f"mpiexec-{mpi}", 3, *GENERATE, toy, "--mode", "mpi", "--prompt", "a")
    assert (result.returncode, result.stdout) == (0, "a" + continuation(toy, "a") + "\n")


def test_an_answer_goes_on_until_the_positions_are_full(chatty):
    edit_json(chatty / "config.json", max_position_embeddings=100)
    result = succeed(*GENERATE, chatty, "--chat", stdin="hi\n")
    assert result.stdout == continuation(chatty, "u:hi;a:", "--tokens", 94) + "\n"
    assert "cut short" in result.stderr
    assert_refused(run(*GENERATE, chatty, "--chat", "--tokens", 95, stdin="hi"), "do not fit")


@pytest.fixture
def conversation(chatty):
    """A process that waits for the first message, and its keyboard."""
    keyboard, terminal = os.openpty()
    as_in_the_foreground = ["env", "--default-signal=INT"]
    with start(
        *as_in_the_foreground, *GENERATE, chatty, "--chat", "--tokens", 6, stdin=terminal
    ) as process:
        try:
            assert select.select([process.stderr], [], [], 60)[0]
            assert "Ctrl-D" in process.stderr.readline()
            yield process, keyboard
        finally:
            end_family(process)
            os.close(terminal)
            os.close(keyboard)


def test_a_conversation_on_a_terminal(chatty, conversation):
    process, keyboard = conversation
    os.write(keyboard, b"hi\n\nmore\n\x04")
    assert process.wait(60) == 0
    first = continuation(chatty, "u:hi;a:", "--tokens", 6)
    second = continuation(chatty, f"u:hi;a:{first};u:more;a:", "--tokens", 6)
    assert process.stdout.read() == f"{first}\n{second}\n"


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)]
)
def test_a_signal_ends_everything_quietly(conversation, send, number):
    process, _ = conversation
    send(process.pid, number)
    assert process.wait(60) == -number
    assert wait_until(lambda: not family(process), 30)
    assert process.stderr.read().strip("> ") == ""


def test_output_that_cannot_be_written_ends_the_run(toy):
    command = [*GENERATE, toy, "--prompt", "a", "--tokens", 60000]
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed, open("/dev/full", "w") as full:  # noqa: PTH123
        result = run(*command, stdout=closed)
        assert (result.returncode, result.stderr) == (-signal.SIGPIPE, "")
        result = run(*command, stdout=full)
        assert result.returncode == 1
        assert re.fullmatch("galop: .*No space left on device\n", result.stderr)


def test_what_cannot_work_is_refused_in_one_line(toy, no_hub):
    def refused(fragment, *options, model=toy, **variables):
        command = [*GENERATE, model, "--prompt", "a", *options]
        assert_refused(run(*command, env=os.environ | variables), fragment)

    refused("CUDA", "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    refused("pip install 'galop[generate]'", GALOP_PYTHON=str(toy / "python"))
    refused("the prompt is empty", "--prompt", "")
    refused("not UTF-8", "--prompt", os.fsdecode(b"caf\xe9"))
    refused("no chat template", "--chat")
    refused("there is no folder", model=toy / "absent")
    refused("is a file", model=toy / "config.json")
    refused("hub cannot be reached", model=DEFAULT_MODEL)
    (toy / "model.safetensors").unlink()
    refused("no .safetensors file")
    (toy / "tokenizer.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    refused("Git LFS pointer")
    (toy / "tokenizer.json").unlink()
    refused("no tokenizer.json")
    edit_json(toy / "config.json", model_type="gpt2")
    refused('"gpt2"')


def test_a_silent_hub_is_given_up_on(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DOWNLOAD_TIMEOUT": "1",
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }
        result = run(*GENERATE, "some/model", "--prompt", "a", env=os.environ | variables)
        assert_refused(result, "hub cannot be reached")
        assert select.select([silent], [], [], 0)[0]


@pytest.mark.parametrize(
    ("files", "fetched"),
    [
        (["model.safetensors", "a[1].safetensors", "consolidated.safetensors"], 0),
        (["adapter_model.safetensors", "a[1].safetensors"], 1),
    ],
)
def test_only_the_weights_that_count_are_downloaded(tmp_path, monkeypatch, files, fetched):
    from huggingface_hub.utils import filter_repo_objects

    import hub

    def snapshot_download(model, revision, allow_patterns):
        assert revision == tmp_path.name
        for name in filter_repo_objects(files, allow_patterns=allow_patterns):
            (tmp_path / name).touch()
        return tmp_path

    monkeypatch.setattr(hub, "snapshot_download", snapshot_download)
    (tmp_path / hub.INDEX).write_text(json.dumps({"weight_map": {"x": "a[1].safetensors"}}))
    hub.fetch_weights("some/model", tmp_path)
    assert [path.name for path in tmp_path.glob("*.safetensors")] == [files[fetched]]


def test_mlcs_weights_are_downloaded_by_their_index(tmp_path, monkeypatch):
    import hub

    asked = []
    monkeypatch.setattr(hub, "download", lambda *request: asked.append(request))
    (tmp_path / hub.MLC_CONFIG).write_text("{}")
    (tmp_path / "ndarray-cache.json").write_text(json.dumps({"records": [{"dataPath": "a.bin"}]}))
    hub.fetch_weights("some/model", tmp_path)
    assert asked == [("some/model", {"a.bin"}, tmp_path.name)]


def byte_level():
    vocabulary = {x: i for i, x in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece():
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a"]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    return tokenizer


@pytest.mark.parametrize("make", [byte_level, sentence_piece])
def test_streamed_text_is_the_whole_text(make):
    tokenizer, draw = make(), random.Random(0)
    tokenizer.add_special_tokens(["<s>"])
    for _ in range(300):
        parts = draw.choices(["a", " a", " ", "\n", "é", "語", "🐎", "\ufffd", "<s>"], k=12)
        prompt = tokenizer.encode("".join(parts[: draw.randrange(4)])).ids
        tokens = tokenizer.encode("".join(parts)).ids
        if tokens[: len(prompt)] == prompt:
            pieces = list(decode_stream(tokenizer, prompt, tokens[len(prompt) :]))
            assert tokenizer.decode(prompt) + "".join(pieces) == tokenizer.decode(tokens)
    assert list(decode_stream(tokenizer, [], tokenizer.encode("é語").ids)) == ["é", "語", ""]


def test_a_tokenizer_drops_no_merges(tmp_path):
    tokenizer = Tokenizer(models.BPE({"a": 0, "aa": 1}, [("a", "a")], dropout=1.0))
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert read_tokenizer(tmp_path).encode("aaaa").ids == [1, 1]


def test_a_tokenizer_as_training_left_it(toy):
    tokenizer = Tokenizer.from_file(str(toy / "tokenizer.json"))
    expected = tokenizer.encode("abcdef").ids
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=20)
    (toy / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8-sig")
    added = {"95": {"content": "<end>", "special": True}}
    (toy / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    assert read_tokenizer(toy).encode("abcdef<end>").ids == [*expected, 95]
    edit_json(toy / "tokenizer_config.json", added_tokens_decoder={"99": added["95"]})
    with pytest.raises(RefusalError, match="'<end>' is token 99"):
        read_tokenizer(toy)


RICH_TEMPLATE = """{{ bos_token }}{{ pad_token }}{% set state = namespace(count=0) %}
{% for message in messages %}
    {% if message.role == 'tool' or tools is not none %}{% continue %}{% endif %}
    {% set state.count = state.count + 1 %}
    {% generation %}{{ dict(text=message.content) | tojson(indent=1) }}{% endgeneration %}
{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}{{ state.count }} {{ strftime_now('%%') }}{% endif %}
"""
OLD_TOKEN = {"__type": "AddedToken", "content": "<s>"}


@pytest.mark.heavy
@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": {"chat_template": RICH_TEMPLATE, "bos_token": OLD_TOKEN}},
        {
            "tokenizer_config.json": {"chat_template": "old", "eos_token": "old"},
            "special_tokens_map.json": {"eos_token": {"content": "</s>"}, "pad_token": "?"},
            "chat_template.jinja": RICH_TEMPLATE.replace("\n", "\r\n"),
        },
        {
            "tokenizer_config.json": {
                "chat_template": [
                    {"name": "tool_use", "template": "tools"},
                    {"name": "default", "template": RICH_TEMPLATE},
                ],
                "added_tokens_decoder": {},
                "eos_token": "</s>",
                "pad_token": None,
            },
            "special_tokens_map.json": {"eos_token": "old"},
        },
    ],
)
def test_a_template_gives_what_it_does_in_transformers(toy, files):
    from transformers import PreTrainedTokenizerFast

    for name, contents in files.items():
        (toy / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    messages = [{"role": role, "content": "<é> & 'x'"} for role in ["user", "tool", "assistant"]]
    theirs = PreTrainedTokenizerFast.from_pretrained(toy)
    expected = theirs.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert expected.endswith("2 %")
    assert chat.ChatTemplate(toy).render(messages) == expected


@pytest.mark.parametrize(
    ("source", "fragment"),
    [
        ("{{ messages.__class__.__base__ }}", "unsafe"),
        ("{{ raise_exception.__globals__.json }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{% if %}", "Expected an expression"),
        ("{{ 'a' * 2**31 }}", "more than 1024 MiB"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "seconds",
        ),
    ],
)
def test_a_template_is_kept_within_bounds(toy, monkeypatch, source, fragment):
    monkeypatch.setattr(chat, "MAX_SECONDS", 0.5)
    (toy / "chat_template.jinja").write_text(source)
    with pytest.raises(RefusalError, match=f"chat_template.jinja failed: .*{fragment}"):
        chat.ChatTemplate(toy).render([])


def make_run(*variables, check=succeed):
    environment = os.environ | {"MAKEFLAGS": ""}
    return check("make", "-s", "run", f"BUILD={BUILD}", *variables, cwd=ROOT, env=environment)


@pytest.mark.parametrize("device", DEVICES)
def test_make_run_with_no_hub_says_so_and_prints_only_text(no_hub, device):
    prompt = 'It\'s $(5) "up" `here` #1'
    result = make_run(f"PROMPT={prompt}", "TOKENS=9", f"DEVICE={device}")
    assert "cannot be reached" in result.stderr
    assert "not language" in result.stderr
    assert result.stdout.startswith(prompt)
    assert len(result.stdout) == len(prompt) + 9 + 1


@pytest.mark.heavy
def test_make_run_passes_its_variables_on(chatty, no_hub, monkeypatch):
    if not (BUILD / "tests/mpiexec-mpich").exists():
        pytest.skip("this build found no MPICH")
    monkeypatch.setenv("MPIEXEC", str(BUILD / "tests/mpiexec-mpich"))
    folder = shutil.copytree(chatty, chatty / "a model's folder")
    variables = "CHAT=1 PROMPT=hi TOKENS=20 TEMPERATURE=2 TOP_P=0.5 SEED=3 MODE=mpi WORKERS=3"
    options = ["--tokens", 20, "--temperature", 2, "--top-p", 0.5, "--seed", 3]
    result = make_run(f"MODEL={folder}", *variables.split())
    assert result.stdout == continuation(chatty, "u:hi;a:", *options) + "\n"
    result = make_run("MODEL=some/model", check=run)
    assert result.returncode and not result.stdout
