"""What test_hosts.py runs on its hosts: `programs.py NAME ARGUMENTS...`."""

import contextlib
import datetime
import itertools
import os
import socket
import sys
import time
from pathlib import Path

import numpy as np

import galop

ADDRESS = "10.0.0.1:29400"


def say(*words):
    print(*words, flush=True)


def await_the_test():
    say("ready")
    sys.stdin.readline()


def meet(folder, rank, size, timeout):
    rounds = itertools.count()

    def all_gather(mine):
        number, draft = next(rounds), Path(folder, f"draft{rank}")
        draft.write_bytes(mine)
        draft.rename(Path(folder, f"{number}-{rank}"))
        paths = [Path(folder, f"{number}-{peer}") for peer in range(int(size))]
        while not all(path.exists() for path in paths):
            time.sleep(0.01)
        return [path.read_bytes() for path in paths]

    comm = galop.Communicator(galop.Bootstrap(int(rank), int(size), all_gather, timeout))
    comm.barrier()
    return comm


def survive(*place):
    comm, x = meet(*place, 4), np.ones(4 << 20, np.float32)
    await_the_test()
    began = time.monotonic()
    try:
        while True:
            comm.allreduce(x, np.empty_like(x))
    except galop.Error as error:
        say(f"{time.monotonic() - began:.0f}", error)
    say(comm.lost())
    with comm.shrink() as smaller:
        smaller.allreduce(x)
        say(set(x.tolist()))


def abandon(kind, *place):
    """Rank 0 gives up, and takes its tensor back, before rank 1 takes part."""
    comm, x = meet(*place, 1), np.ones(4 << 20, np.float32)
    calls = {"allreduce": [comm.allreduce] * 2}
    calls["recv"] = [lambda x: comm.recv(x, 1), lambda x: comm.send(x, 0)]
    calls["send"] = [lambda x: comm.send(x, 1), lambda x: comm.recv(x, 0)]
    await_the_test()
    with contextlib.suppress(galop.Error):
        calls[kind][comm.rank](x)
        say("no failure")
    x[:] = -7 if comm.rank == 0 else x
    await_the_test()
    say(*sorted(set(np.unique(x).tolist()) - {1, 2}), "seen")


def abandon_midway(*place):
    """The last rank is cut off during a call, and the others take their tensors back."""
    comm, x = meet(*place, 1), np.ones(8 << 20, np.float32)
    gathered = np.ones(comm.size * x.size, np.float32)
    await_the_test()
    with contextlib.suppress(galop.Error):
        while True:
            comm.allgather(x, gathered)
    if comm.rank + 1 < comm.size:
        x[:], gathered[:] = -7, -7
    await_the_test()
    say(gathered.min(), gathered.max())


def wait_in_a_circle(*place):
    comm = meet(*place, 1000)
    try:
        comm.recv(np.empty(1), (comm.rank + 1) % comm.size)
    except galop.Error as error:
        say(error)


def come_late(*place):
    """A long chain of waits is no circle."""
    comm, x = meet(*place, 1000), np.ones(1)
    for _ in range(2):
        time.sleep(1.5 if comm.rank == 0 else 0)
        if comm.rank > 0:
            comm.recv(x, comm.rank - 1)
        if comm.rank + 1 < comm.size:
            comm.send(x + 1, comm.rank + 1)
    say(int(x[0]))


def sum_once(*place):
    comm = meet(*place, 60)
    parts = np.random.default_rng(0).standard_normal((comm.size, 2 << 20), np.float32)
    x = parts[comm.rank].copy()
    await_the_test()
    comm.allreduce(x)
    say(x.tobytes() == sum(parts[1:], parts[0]).tobytes())
    sys.stdin.readline()


def torch_calls(*names):
    import torch
    import torch.distributed as dist

    import calls
    import galop.torch  # noqa: F401

    dist.init_process_group("galop", timeout=datetime.timedelta(seconds=60))
    for name in names:
        getattr(calls, name)(torch.device("cpu"))
    dist.destroy_process_group()
    os.write(1, b"passed\n")


def sum_of_ids():
    worker = galop.current_worker()
    x = np.array([float(worker.id)])
    worker.world.allreduce(x)
    return f"{socket.gethostname()}:{int(x[0])}"


def control(workers, timeout):
    """Obeys one word on each line of standard input."""
    say("listening")
    with galop.Session.listen(ADDRESS, int(workers), timeout=float(timeout)) as session:
        function = session.put(sum_of_ids)
        for word in map(str.strip, sys.stdin):
            try:
                say(*[session.recover()] if word == "recover" else function().get_all())
            except galop.Error as error:
                say(error)


def wire_counts():
    folder = Path("/sys/class/net/wire/statistics")
    return np.array(
        [int((folder / x).read_text()) for x in ("tx_bytes", "tx_packets", "rx_packets")]
    )


def count_dispatch(workers):
    """The least that crossed the link for a call with 100,000 bytes, and then for a sync."""
    with galop.Session.listen(ADDRESS, int(workers)) as session:
        length = session.put(len)
        for work in (lambda: (length(bytes(100_000)), session.sync()), session.sync):
            counts = []
            for _ in range(200):
                before = wire_counts()
                work()
                counts.append(wire_counts() - before)
            say(*np.min(counts, axis=0))


def send_bytes(port, kind):
    """Connects to a port of the first host, and stays until the test ends."""
    links = [socket.create_connection(("10.0.0.1", int(port)), 10) for _ in range(3)]
    for link, count in zip(links, [0, 5, 100_000], strict=True):
        with contextlib.suppress(ConnectionError):
            link.sendall(np.random.default_rng(0).bytes(count) if kind == "noise" else bytes(count))
    await_the_test()


def greet_as(greeting):
    with socket.create_server(("10.0.0.1", 29400)) as server, server.accept()[0] as link:
        link.sendall(greeting.encode().decode("unicode_escape").encode().ljust(48, b"\0"))
        say(len(link.recv(100)))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
