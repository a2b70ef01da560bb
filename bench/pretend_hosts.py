"""Starts MPI ranks on hosts that are only parts of this one, which needs no namespaces.

The launcher starts a daemon for each, so the MPI takes them for real hosts, as Galop does through
GALOP_HOST. Both use shared memory inside one, and TCP on loopback between them.
"""

import importlib.util
from pathlib import Path

import peers
from rows import cores

RANKS_ON_A_HOST = 4
SSH = Path(__file__).resolve().parent / "pretend_ssh.sh"

# Left to choose, UCX and libfabric would find shared memory between the hosts too.
ONLY_TCP = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}
ONLY_TCP |= {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}


def rank_counts() -> list[int]:
    """Those of 2 and 4 hosts, as far as there are cores."""
    return [ranks for ranks in (2 * RANKS_ON_A_HOST, 4 * RANKS_ON_A_HOST) if ranks <= cores()]


def mpiexec(build: Path, mpi: str, ranks: int, scratch: str) -> list[object]:
    """What to put before a program. The launcher keeps its files in `scratch`."""
    # A launcher would start 127.0.0.1's ranks itself.
    hosts = ",".join(f"127.0.0.{2 + i}:{RANKS_ON_A_HOST}" for i in range(ranks // RANKS_ON_A_HOST))
    start = ["env", f"TMPDIR={scratch}", *map("=".join, ONLY_TCP.items())]
    # The MPIs bring UCX 1.20, which cannot use loopback on a host with no default route.
    if (wheel := importlib.util.find_spec("libucx")) and wheel.origin:
        start.append(f"LD_LIBRARY_PATH={Path(wheel.origin).parent / 'lib'}")
    launcher = [peers.DEPS / mpi / "bin" / "mpiexec", "-n", ranks]
    if mpi == "mpich":
        options = ["-launcher", "rsh", "-launcher-exec", SSH, "-iface", "lo", "-hosts", hosts]
        return [*start, *launcher, *options]
    preload = f"LD_PRELOAD={build.resolve()}/libpretend_host.so"
    options = ["--allow-run-as-root", "--bind-to", "none", "--host", hosts]
    options += ["--prtemca", "plm_ssh_agent", SSH, "--prtemca", "prte_if_include", "lo"]
    options += ["--mca", "pml", "ob1", "--mca", "btl", "self,sm,tcp"]
    options += ["--mca", "btl_tcp_if_include", "lo"]
    return [*start, preload, *launcher, *options, "env", "-u", "LD_PRELOAD"]
