#include "comm/topology.h"

#include "base/hash.h"
#include "comm/cuda/protocol.h"
#include "device/cuda_driver.h"

#include <stdlib.h>
#include <string.h>

typedef struct place {
  CUuuid gpu;
  uint64_t nccl_host; /* NCCL takes processes with different $NCCL_HOSTID for different hosts */
  size_t packet_bytes, nccl_bytes;
  int64_t processors;
} place_t;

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

static galop_status_t describe_own_place(int gpu, int size, place_t *out) {
  static const size_t packet_kib[] = {768, 768, 512, 256, 160, 112, 80, 64}; /* by ranks */
  *out = (place_t){.packet_bytes = packet_kib[MIN(size, CUDA_MAX_RANKS) - 1] << 10,
                   .nccl_bytes = 8 << 20,
                   .processors = cuda_supports(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)};
  for (const char *host = getenv("NCCL_HOSTID"); host && *host; host++)
    out->nccl_host = hash_mix(out->nccl_host, (uint8_t)*host);
  GALOP_TRY(read_bytes("GALOP_PACKET_BYTES", &out->packet_bytes));
  GALOP_TRY(read_bytes("GALOP_NCCL_BYTES", &out->nccl_bytes));
  CUdevice device;
  GALOP_TRY(cuda_status(cuda.cuDeviceGet(&device, gpu), "cuDeviceGet"));
  return cuda_status(cuda.cuDeviceGetUuid(&out->gpu, device), "cuDeviceGetUuid");
}

static topology_t settle(const place_t *places, int size, const topology_t *parent) {
  topology_t topology = {
      .processors_each = parent ? parent->processors_each : INT32_MAX,
      .gpu_is_shared = parent && parent->gpu_is_shared,
      .packet_bytes = MIN(places->packet_bytes, (size_t)lane_packets(size) * PACKET_DATA_BYTES),
      .nccl_bytes = places->nccl_bytes};
  for (int rank = size - 1; rank >= 0; rank--) {
    int sharers = 1;
    for (int peer = size - 1; peer >= 0; peer--) {
      if (peer == rank || memcmp(&places[peer].gpu, &places[rank].gpu, sizeof places->gpu) != 0)
        continue;
      sharers++;
      if (places[peer].nccl_host == places[rank].nccl_host)
        memcpy(topology.nccl_twins, (int[]){rank, peer}, sizeof topology.nccl_twins);
    }
    topology.gpu_is_shared |= sharers > 1;
    topology.processors_each =
        MIN(topology.processors_each, (int)places[rank].processors / sharers);
  }
  return topology;
}

galop_status_t topology_survey(galop_bootstrap_t *bootstrap, DLDevice device,
                               const topology_t *parent, topology_t *out) {
  place_t mine, places[GALOP_MAX_RANKS];
  GALOP_TRY(describe_own_place(device.device_id, bootstrap->size, &mine));
  GALOP_TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, places));
  *out = settle(places, bootstrap->size, parent);
  return GALOP_OK;
}
