"""An estimate for many hosts, from the figures measured on two. docs/hosts.md explains it."""

import math

from rows import Row, markdown

RANKS_ON_A_HOST = 8
CHAIN_BYTES_FOR_A_HOST = 64 << 10  # as in src/comm/cluster/chain.c
LARGE_CASE, LARGE_BYTES = "2 ranks, 4 MiB", 4 << 20


def fastest(rows: list[Row], name: str, case: str) -> float:
    return float(min(row["ours"] for row in rows if (row["name"], row["case"]) == (name, case)))


def estimates(workers: int, hop: float, step: float, per_byte: float) -> dict[str, float]:
    """In microseconds."""
    hosts = workers // RANKS_ON_A_HOST
    hops = math.ceil(math.log(hosts, RANKS_ON_A_HOST + 1))
    meeting = step + hops * (hop + step)
    far = workers - RANKS_ON_A_HOST
    messages = (far + far / RANKS_ON_A_HOST) * hop

    def allreduce(size: int) -> float:
        if size < hosts * CHAIN_BYTES_FOR_A_HOST:
            return meeting + messages + (RANKS_ON_A_HOST + 1) * size * per_byte
        round_bytes = RANKS_ON_A_HOST * min((8 << 20) // workers, 127 << 10)
        return 2 * (hosts - 1) * (hop + round_bytes * per_byte) + 2 * size * per_byte

    return {
        "a batch of calls, and a sync": 2 * (hosts + RANKS_ON_A_HOST - 1) * hop,
        "barrier": meeting,
        "allreduce of 64 B": meeting + workers * 64 * per_byte,
        "allreduce of 64 KiB": allreduce(64 << 10),
        "allreduce of 16 MiB": allreduce(16 << 20),
    }


def table(two_hosts: list[Row], one_host: list[Row]) -> str:
    hop = fastest(two_hosts, "cpu_hosts_barrier", "2 ranks, 0 B")
    step = fastest(one_host, "cpu_barrier", f"{RANKS_ON_A_HOST} ranks, 0 B")
    per_byte = fastest(two_hosts, "cpu_hosts_send_recv", LARGE_CASE) / LARGE_BYTES
    columns = [estimates(workers, hop, step, per_byte) for workers in (64, 1024)]
    lines = [["Estimate", "64 workers", "1024 workers"]]
    lines += [
        [name, *(f"{float(f'{column[name] / 1000:.2g}'):g} ms" for column in columns)]
        for name in columns[0]
    ]
    measured = f"a = {hop:.2g} us, s = {step:.2g} us, and 1/b = {1e-3 / per_byte:.2g} GB/s"
    return f"With {measured}:\n\n{markdown(lines)}"
