/* The host's GPUs, their contexts, and the links between them. */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

host_t host;
gpu_t gpus[MOST_GPUS];
_Thread_local gpu_t *current;

static _Thread_local gpu_t *pushed[8];
static _Thread_local size_t pushed_count;

static int setting(const char *variable, int usual) {
  const char *text = getenv(variable);
  return text ? (int)strtol(text, NULL, 10) : usual;
}

static void find_visible_gpus(int present) {
  char *list = getenv("CUDA_VISIBLE_DEVICES"), *end = NULL;
  for (; host.gpus < MIN(present, MOST_GPUS); host.gpus++) {
    int serial = list ? (int)strtol(list, &end, 10) : host.gpus;
    if (list && (end == list || serial < 0 || serial >= present))
      return;
    gpus[host.gpus] = (gpu_t){.id = host.gpus, .serial = serial};
    list = list ? end + (*end == ',') : NULL;
  }
}

CUresult cuInit(unsigned flags) {
  ENTER();
  if (host.gpus)
    return CUDA_SUCCESS;
  const char *links = getenv("STAND_IN_LINKS");
  host = (host_t){.capability = setting("STAND_IN_CAPABILITY", 90),
                  .memory_bytes = (size_t)setting("STAND_IN_MEMORY_MIB", 4096) << 20,
                  .has_peer_access = !links || strcmp(links, "none") != 0};
  cuDriverGetVersion(&host.driver_version);
  find_visible_gpus(setting("STAND_IN_GPUS", 2));
  struct rlimit files; /* each allocation holds one */
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  return host.gpus ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) {
  *version = setting("STAND_IN_DRIVER", CUDA_VERSION);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
  static _Thread_local char text[32];
  snprintf(text, sizeof text, "CUresult %d", (int)error);
  *name = text;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused by the stand-in driver";
  return CUDA_SUCCESS;
}

#define ENTER_FOR(device)                                                                          \
  ENTER();                                                                                         \
  NEED((device) >= 0 && (device) < host.gpus, INVALID_DEVICE)

CUresult cuDeviceGetCount(int *count) {
  ENTER();
  *count = host.gpus;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER_FOR(ordinal);
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
  ENTER_FOR(device);
  snprintf(name, (size_t)capacity, "Stand-in");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  ENTER_FOR(device);
  *uuid = (CUuuid){"stand-in"};
  uuid->bytes[sizeof uuid->bytes - 1] = (char)gpus[device].serial;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int capacity, CUdevice device) {
  ENTER_FOR(device);
  snprintf(id, (size_t)capacity, "0000:%02x:00.0", gpus[device].serial);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  ENTER_FOR(device);
  *bytes = host.memory_bytes;
  return CUDA_SUCCESS;
}

static int attribute_of(CUdevice_attribute attribute) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return host.capability / 10;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return host.capability % 10;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 132;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 227 << 10;
  case CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES: /* 1 is a POSIX descriptor */
  case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS:
  case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
  case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
  default: return 0;
  }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  ENTER_FOR(device);
  *value = attribute_of(attribute);
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  ENTER_FOR(device);
  *can = device != peer && host.has_peer_access;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER_FOR(device);
  gpus[device].is_open = true;
  *context = &gpus[device];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  ENTER_FOR(device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  ENTER_FOR(device);
  *flags = 0;
  *active = gpus[device].is_open;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  NEED(context && pushed_count < LENGTH(pushed), INVALID_CONTEXT);
  pushed[pushed_count++] = current;
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  NEED(current, INVALID_CONTEXT);
  if (context)
    *context = current;
  current = pushed_count ? pushed[--pushed_count] : NULL;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  ENTER_CONTEXT();
  *device = current->id;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  ENTER_CONTEXT();
  TRY(capture_check_unsafe_call());
  gpu_drain(current);
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  ENTER_CONTEXT();
  NEED(peer != current && host.has_peer_access, PEER_ACCESS_UNSUPPORTED);
  NEED(!(current->peers >> peer->id & 1), PEER_ACCESS_ALREADY_ENABLED);
  current->peers |= 1U << peer->id;
  return CUDA_SUCCESS;
}

bool stand_in_has_context(int gpu) {
  lock();
  bool is_open = gpus[gpu].is_open;
  unlock();
  return is_open;
}
