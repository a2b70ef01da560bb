"""What the NVSHMEM plug-in makes of its workers' hosts and GPUs, under the stand-in driver."""

import re

import pytest

from harness import BUILD, ROOT, launch, stand_in, succeed

PLUGIN = BUILD / "galop-nvshmem.so"
MOCK = """
#include <stdio.h>
#include <stdlib.h>
void nvshmemx_vendor_get_version_info(int *a, int *b, int *c) { *a = 3, *b = *c = 0; }
int nvshmemx_get_uniqueid(void) { return 0; }
int nvshmemx_set_attr_uniqueid_args(void) {
  const char *transport = getenv("NVSHMEM_REMOTE_TRANSPORT");
  return fprintf(stderr, "started with transport %s\\n", transport ? transport : "unset");
}
"""


@pytest.mark.skipif(not PLUGIN.exists(), reason="this build found no NVSHMEM")
@pytest.mark.parametrize(
    ("placement", "outcome"),
    [
        ("CUDA_VISIBLE_DEVICES=$PMI_RANK GALOP_HOST=$PMI_RANK", "started with transport unset"),
        ("CUDA_VISIBLE_DEVICES=$PMI_RANK", "started with transport none"),
        ("CUDA_VISIBLE_DEVICES=$PMI_RANK,$((1 - PMI_RANK))", "each of 2 PEs do not fit"),
    ],
)
def test_hosts_and_shared_gpus_are_told_apart(tmp_path, placement, outcome):
    """A GPU has room for one PE. In the last case, cuda:0 and cuda:1 are the same one."""
    names = re.findall(r"X\((nvshmem\w+)\)", (ROOT / "plugins/nvshmem/library.h").read_text())
    source = MOCK + "".join(f"void {name}(void) {{}}\n" for name in names if name not in MOCK)
    succeed("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "mock.so", stdin=source)
    environment = stand_in(2, memory_mib=900) | {"GALOP_NVSHMEM": str(tmp_path / "mock.so")}
    job = f"{placement} exec {BUILD}/galop run {PLUGIN} init --mode mpi --device cuda"
    assert outcome in launch("mpiexec-mpich", 2, "sh", "-c", job, env=environment).stderr
