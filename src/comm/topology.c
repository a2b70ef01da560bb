#include "comm/topology.h"

#include "base/hash.h"
#include "comm/cuda/protocol.h"
#include "device/device.h"
#include "device/nvlink.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct place {
  char gpu[sizeof((galop_device_info_t){0}.uuid)];
  uint64_t nccl_host; /* NCCL takes processes with different $NCCL_HOSTID for different hosts */
  size_t packet_bytes, nccl_bytes;
  int processors, host;
  pid_t process;
  bool nccl_uses_peer_access;
} place_t;

#define UNSET SIZE_MAX

static galop_status_t read_bytes(const char *variable, size_t *value) {
  const char *text = getenv(variable);
  if (!text || !*text)
    return GALOP_OK;
  char *end;
  long long bytes = strtoll(text, &end, 10);
  if (*end || bytes < 0)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s is '%s', which is no number of bytes", variable,
                      text);
  *value = (size_t)bytes;
  return GALOP_OK;
}

static galop_status_t describe_own_place(const galop_bootstrap_t *bootstrap, DLDevice device,
                                         place_t *out) {
  static const size_t packet_kib[] = {1024, 1024, 768, 512, 320, 224, 160, 128}; /* by ranks */
  const char *no_peer_access = getenv("NCCL_P2P_DISABLE");
  galop_device_info_t gpu = {.struct_size = sizeof gpu};
  GALOP_TRY(galop_device_describe(device, &gpu));
  *out = (place_t){.packet_bytes = packet_kib[MIN(bootstrap->size, CUDA_MAX_RANKS) - 1] << 10,
                   .nccl_bytes = UNSET,
                   .processors = gpu.processors,
                   .host = bootstrap_host_of(bootstrap, bootstrap->rank),
                   .process = getpid(),
                   .nccl_uses_peer_access = !no_peer_access || strcmp(no_peer_access, "1") != 0};
  memcpy(out->gpu, gpu.uuid, sizeof out->gpu);
  out->nccl_host = hash_text(getenv("NCCL_HOSTID"));
  GALOP_TRY(read_bytes("GALOP_PACKET_BYTES", &out->packet_bytes));
  return read_bytes("GALOP_NCCL_BYTES", &out->nccl_bytes);
}

static bool share_gpu(const place_t *a, const place_t *b) {
  return strcmp(a->gpu, b->gpu) == 0;
}

/* Our kernels have every GPU write to all others at once, which suits PCIe only between two. */
static bool lacks_nvlink(const place_t *places, int size) {
  const char *gpus[CUDA_MAX_RANKS];
  int count = 0;
  for (int rank = 0; rank < size; rank++) {
    int first = 0;
    while (!share_gpu(&places[first], &places[rank]))
      first++;
    if (first == rank)
      gpus[count++] = places[rank].gpu;
  }
  for (int i = 0; i < count && count > 2; i++)
    for (int j = 0; j < i; j++)
      if (!nvlink_joins(gpus[i], gpus[j]))
        return true;
  return false;
}

static topology_t settle(const place_t *places, int size, const topology_t *parent) {
  topology_t topology = {.processors = INT32_MAX,
                         .processors_each = parent ? parent->processors_each : INT32_MAX,
                         .gpu_is_shared = parent && parent->gpu_is_shared,
                         .packet_bytes =
                             MIN(places->packet_bytes, lane_capacity(LARGE_LANES_BYTES, size)),
                         .shares_process = parent && parent->shares_process};
  for (int rank = size - 1; rank >= 0; rank--) {
    int sharers = 1;
    for (int peer = size - 1; peer >= 0; peer--) {
      topology.shares_process |= peer != rank && places[peer].host == places[rank].host &&
                                 places[peer].process == places[rank].process;
      if (peer == rank || !share_gpu(&places[peer], &places[rank]))
        continue;
      sharers++;
      if (places[peer].nccl_host == places[rank].nccl_host)
        memcpy(topology.nccl_twins, (int[]){rank, peer}, sizeof topology.nccl_twins);
    }
    topology.nccl_uses_peer_access |= places[rank].nccl_uses_peer_access;
    topology.gpu_is_shared |= sharers > 1;
    topology.processors = MIN(topology.processors, places[rank].processors);
    topology.processors_each = MIN(topology.processors_each, places[rank].processors / sharers);
  }
  return topology;
}

galop_status_t topology_survey(galop_bootstrap_t *bootstrap, DLDevice device,
                               const topology_t *parent, topology_t *out) {
  place_t mine, places[GALOP_MAX_RANKS];
  GALOP_TRY(describe_own_place(bootstrap, device, &mine));
  GALOP_TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, places));
  *out = settle(places, bootstrap->size, parent);
  if (bootstrap->size > 2 && bootstrap->size <= CUDA_MAX_RANKS &&
      !bootstrap_spans_hosts(bootstrap)) {
    out->lacks_nvlink = bootstrap->rank == 0 && lacks_nvlink(places, bootstrap->size);
    GALOP_TRY(bootstrap_broadcast(bootstrap, &out->lacks_nvlink, sizeof out->lacks_nvlink));
  }
  size_t usual_nccl_bytes = out->lacks_nvlink ? 0 : 8 << 20;
  out->nccl_bytes = places->nccl_bytes == UNSET ? usual_nccl_bytes : places->nccl_bytes;
  return GALOP_OK;
}
