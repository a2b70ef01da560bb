"""Ranks and sessions that UCX joins, on hosts that are namespaces of this one."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

import pytest

from harness import BUILD, ROOT, SANITIZED, assert_refused, end_family, galop, galop_refuses, run
from hosts import Hosts

GALOP = BUILD / "galop"
ADDRESS = "10.0.0.1:29400"
PROGRAMS = Path(__file__).with_name("programs.py")

in_python = pytest.mark.skipif(SANITIZED, reason="a sanitized library needs its runtime first")
pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    monkeypatch.setenv("GALOP_SECRET", "a secret of this test")
    monkeypatch.setenv("MASTER_ADDR", "10.0.0.1")
    monkeypatch.setenv("PYTHONPATH", f"{BUILD / 'python'}:{ROOT / 'tests/dropins'}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("UCX_NET_DEVICES", raising=False)
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("a host is stuck"))
    signal.alarm(240)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


def python(hosts, host, *arguments):
    return hosts.start(host, sys.executable, PROGRAMS, *arguments)


def ranks_of(hosts, name, each, *arguments):
    size = hosts.count * each
    return [python(hosts, rank // each, name, *arguments, rank, size) for rank in range(size)]


def hear(process):
    return process.stdout.readline().strip() or pytest.fail(process.stderr.read())


def tell(process, word=""):
    print(word, file=process.stdin, flush=True)


def ask(process, word):
    tell(process, word)
    return hear(process)


def finish(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stdout + stderr
    return stdout + stderr


def start_workers(hosts, counts):
    command = [GALOP, "worker", ADDRESS, "--workers"]
    return [hosts.start(host, *command, count) for host, count in enumerate(counts) if count]


def listeners(hosts, host):
    """The address and port of each TCP socket that listens there."""
    tables = [Path(f"/proc/{hosts.pids[host]}/net/{name}") for name in ("tcp", "tcp6")]
    rows = [
        line.split() for each in tables if each.exists() for line in each.read_text().splitlines()
    ]
    pairs = [row[1].split(":") for row in rows if row[3] == "0A"]
    return [(socket.inet_ntoa(bytes.fromhex(host)[::-1]), int(port, 16)) for host, port in pairs]


@pytest.mark.parametrize(
    ("program", "case", "counts"),
    [
        ("conformance", "hosts/ucx-3", [1, 1]),
        ("conformance", "hosts/ucx-heavy-8", [1, 2, 2, 2]),
        ("conformance", "posted_operations/ucx-3", [1, 1]),
        ("failure", "a_failure_frees_peers_and_the_session_recovers/ucx", [1, 2]),
        ("failure", "a_failure_frees_peers_and_the_session_recovers/ucx", [0, 1, 1, 1]),
        ("disagreement", "on_count_dtype_reduction_or_root/ucx", [0, 1, 1]),
    ],
)
def test_a_case_of_the_suites(program, case, counts, monkeypatch):
    monkeypatch.setenv("GALOP_TEST_ADDRESS", ADDRESS)
    with Hosts(len(counts)) as hosts:
        workers = start_workers(hosts, counts)
        assert "PASSED" in finish(hosts.start(0, BUILD / f"tests/test_{program}", case))
        assert [finish(each) for each in workers] == [""] * len(workers)


@in_python
@pytest.mark.parametrize(("count", "each"), [(2, 2), (4, 1)])
def test_torchrun(count, each, monkeypatch):
    monkeypatch.delenv("MASTER_ADDR")
    command = [sys.executable, "-m", "torch.distributed.run", "--master-addr=10.0.0.1"]
    command += [f"--nnodes={count}", f"--nproc-per-node={each}"]
    cases = ["collectives", "uneven_parts", "reductions", "a_row_has_the_same_sum_in_any_batch"]
    cases += [
        "all_send_first",
        "any_source",
        "coalescing_and_objects",
        "groups_that_only_members_make",
    ]
    with Hosts(count) as hosts:
        nodes = [
            hosts.start(host, *command, f"--node-rank={host}", PROGRAMS, "torch_calls", *cases)
            for host in range(count)
        ]
        for node in nodes:
            stdout, stderr = node.communicate()
            assert node.returncode == 0, stderr
            assert stdout == "passed\n" * each
        assert all(hosts.bytes_sent(host) > 1 << 20 for host in range(count))


@in_python
@pytest.mark.parametrize(("count", "each"), [(2, 2), (4, 1)])
@pytest.mark.parametrize("fate", ["killed", "cut off"])
def test_the_survivors_of_a_host_shrink(count, each, fate, tmp_path):
    with Hosts(count) as hosts:
        ranks = ranks_of(hosts, "survive", each, tmp_path)
        assert {hear(rank) for rank in ranks} == {"ready"}
        for rank in ranks:
            tell(rank)
        survivors, lost = ranks[:-each], list(range(len(ranks) - each, len(ranks)))
        if fate == "killed":
            for rank in ranks[-each:]:
                end_family(rank)
        else:
            hosts.cut_off(count - 1)
        for rank in survivors:
            seconds, message = hear(rank).split(maxsplit=1)
            assert any(f"rank {each}" in message for each in lost), message
            assert int(seconds) <= (3 if fate == "killed" else 10)
            assert (hear(rank), hear(rank)) == (str(lost), str({float(len(survivors))}))
        for rank in survivors:
            finish(rank)


@in_python
@pytest.mark.parametrize("kind", ["allreduce", "send", "recv"])
def test_a_tensor_that_was_taken_back_is_neither_written_nor_sent(kind, tmp_path):
    with Hosts(2) as hosts:
        first, second = ranks_of(hosts, "abandon", 1, kind, tmp_path)
        assert (hear(first), hear(second)) == ("ready", "ready")
        hosts.cut_off(1)
        tell(second)
        assert ask(first, "go") == "ready"
        hosts.plug_in(1)
        assert hear(second) == "ready"
        time.sleep(2)  # TCP sends again what was lost
        assert (ask(first, "look"), ask(second, "look")) == ("-7.0 seen", "seen")


@in_python
def test_a_piece_that_comes_after_its_call_has_failed_is_not_stored(tmp_path):
    with Hosts(3) as hosts:
        ranks = ranks_of(hosts, "abandon_midway", 1, tmp_path)
        assert [hear(rank) for rank in ranks] == ["ready"] * 3
        for rank in ranks:
            tell(rank)
        time.sleep(0.5)
        hosts.cut_off(2)
        assert [hear(rank) for rank in ranks] == ["ready"] * 3
        hosts.plug_in(2)
        time.sleep(3)  # TCP sends again what was lost
        assert [ask(rank, "look") for rank in ranks] == ["-7.0 -7.0", "-7.0 -7.0", "1.0 1.0"]


@in_python
@pytest.mark.parametrize(("count", "each"), [(2, 1), (2, 2), (3, 1)])
def test_ranks_that_wait_in_a_circle_are_told(count, each, tmp_path):
    with Hosts(count) as hosts:
        for rank in ranks_of(hosts, "wait_in_a_circle", each, tmp_path):
            message = finish(rank)
            assert "wait for each other" in message
            assert message.count("waits for rank") == count * each


@in_python
def test_the_masters_name_may_stand_for_loopback_there(tmp_path):
    at_home = os.environ | {"MASTER_ADDR": "127.0.1.1"}
    with Hosts(2) as hosts:
        first = hosts.start(0, sys.executable, PROGRAMS, "come_late", tmp_path, 0, 2, env=at_home)
        second = python(hosts, 1, "come_late", tmp_path, 1, 2)
        assert (finish(first), finish(second)) == ("1\n", "2\n")


@in_python
def test_ranks_that_know_of_no_network_say_so(tmp_path, monkeypatch):
    monkeypatch.delenv("MASTER_ADDR")
    with Hosts(2) as hosts:
        for rank in ranks_of(hosts, "come_late", 1, tmp_path):
            assert "set UCX_NET_DEVICES to its interface" in rank.communicate()[1]


@in_python
def test_a_chain_of_waits_is_left_alone(tmp_path):
    with Hosts(2) as hosts:
        ranks = ranks_of(hosts, "come_late", 2, tmp_path)
        assert [int(finish(rank)) for rank in ranks] == [1, 2, 3, 4]


@in_python
@pytest.mark.parametrize(("count", "each"), [(2, 3), (3, 2)])
def test_a_sum_has_the_bits_of_one_host_and_sends_its_size_at_most_twice(count, each, tmp_path):
    with Hosts(count) as hosts:
        ranks = ranks_of(hosts, "sum_once", each, tmp_path)
        assert {hear(rank) for rank in ranks} == {"ready"}
        for rank in ranks:
            tell(rank)
        assert {hear(rank) for rank in ranks} == {"True"}
        sent = [hosts.bytes_sent(host) / (8 << 20) for host in range(count)]
        assert min(sent) > 1 and max(sent) < min(count - 1, 2) * 1.1


@in_python
@pytest.mark.parametrize("fate", ["killed", "cut off"])
def test_a_session_replaces_the_workers_of_a_host(fate):
    with Hosts(3) as hosts:
        controller = python(hosts, 0, "control", 4, 5)
        assert hear(controller) == "listening"
        near, far = start_workers(hosts, [1, 2])
        assert ask(controller, "sum") == "host0:6 host0:6 host1:6 host1:6"
        (spare,) = start_workers(hosts, [0, 0, 3])
        end_family(far) if fate == "killed" else hosts.cut_off(1)
        message = ask(controller, "sum")
        assert "worker 2" in message or "worker 3" in message, message
        assert ask(controller, "recover") == "None"
        assert ask(controller, "sum") == "host0:6 host0:6 host2:6 host2:6"
        assert (finish(controller), finish(near), finish(spare)) == ("", "", "")


@in_python
def test_a_call_and_a_sync_cost_a_message_for_each_host():
    with Hosts(3) as hosts:
        controller = python(hosts, 0, "count_dispatch", 10)
        start_workers(hosts, [1, 4, 4])
        call, sync = ([int(x) for x in line.split()] for line in finish(controller).splitlines())
        assert 200_000 < call[0] < 220_000
        assert sync[1:] == [2, 2]


@in_python
def test_workers_end_with_their_controller():
    with Hosts(2) as hosts:
        controller = python(hosts, 0, "control", 2, 30)
        (worker,) = start_workers(hosts, [0, 1])
        assert (hear(controller), ask(controller, "sum")) == ("listening", "host0:1 host1:1")
        end_family(controller)
        assert "the controller on rank 0 has ended" in worker.communicate()[1]
        assert worker.returncode == 1


@in_python
def test_a_wrong_secret_and_stray_bytes_disturb_nothing():
    with Hosts(2) as hosts:
        controller = python(hosts, 0, "control", 2, 60)
        wrong = os.environ | {"GALOP_SECRET": "another secret altogether"}
        refused = run(*hosts.on(1), GALOP, "worker", ADDRESS, env=wrong)
        assert_refused(refused, ADDRESS, "another secret")
        assert hear(python(hosts, 1, "send_bytes", 29400, "noise")) == "ready"
        (worker,) = start_workers(hosts, [0, 1])
        assert hear(controller) == "listening"
        answer = ask(controller, "sum")
        assert answer == "host0:1 host1:1"

        assert {address for address, _ in listeners(hosts, 1)} == {"10.0.0.2"}
        ports = listeners(hosts, 0)
        assert len(ports) == 2  # for joining, and UCX's
        for address, port in ports:
            assert address == "10.0.0.1"
            for kind in ("noise", "zeros"):
                assert hear(python(hosts, 1, "send_bytes", port, kind)) == "ready"
                assert ask(controller, "sum") == answer
        assert (finish(controller), finish(worker)) == ("", "")


@in_python
@pytest.mark.parametrize(
    ("greeting", "complaint"),
    [(r"galop\r\n\x000.0.1", "runs Galop 0.0.1"), ("HTTP/1.1 400", "not a Galop controller")],
)
def test_a_worker_tells_a_stranger_nothing(greeting, complaint):
    with Hosts(1) as hosts:
        stranger = python(hosts, 0, "greet_as", greeting)
        assert_refused(run(*hosts.on(0), GALOP, "worker", ADDRESS), complaint)
        assert finish(stranger) == "0\n"


def test_each_side_says_what_it_lacks(monkeypatch):
    listen = [GALOP, "run", "builtin", "barrier", "--workers=3", "--timeout=1", "--listen"]
    with Hosts(1) as hosts:
        alone = run(*hosts.on(0), GALOP, "worker", ADDRESS, "--timeout=0.2")
        assert_refused(alone, "no controller is there after 0.2 s", "refused")
        assert_refused(run(*hosts.on(0), *listen, ADDRESS), "0 of 2", f"galop worker {ADDRESS}")
        assert_refused(run(*hosts.on(0), *listen, "10.0.0.2:29400"), "cannot listen on 10.0.0.2")
        assert_refused(run(*hosts.on(0), *listen, "0.0.0.0:29400"), "UCX_NET_DEVICES")
        monkeypatch.setenv("GALOP_UCX", "/nowhere/libucp.so.0")
        assert_refused(run(*hosts.on(0), *listen, ADDRESS), "pip install 'galop[hosts]'")
        assert "pip install 'galop[hosts]'" in galop("info").stdout
        monkeypatch.delenv("GALOP_SECRET")
        assert_refused(run(*hosts.on(0), *listen, ADDRESS), "GALOP_SECRET")
    galop_refuses(["worker"], "HOST:PORT", status=2)
    galop_refuses(["run", "builtin", "barrier", "--listen", ADDRESS], "--workers", status=2)
