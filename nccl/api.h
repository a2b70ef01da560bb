/* NCCL's binary interface, as of its version 2.32. Building needs neither NCCL nor CUDA. */
#ifndef GALOP_NCCL_API_H
#define GALOP_NCCL_API_H

#include <galop/galop.h>

enum { NCCL_VERSION = 23203 };

typedef enum ncclResult {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInternalError = 3,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclRemoteError = 6,
  ncclInProgress = 7,
  ncclTimeout = 8,
} ncclResult_t;

typedef int ncclDataType_t;
typedef int ncclRedOp_t; /* from ncclNumOps on, a premultiplied sum that the program has made */
enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps };
enum { ncclScalarDevice, ncclScalarHostImmediate };
enum { NCCL_SPLIT_NOCOLOR = -1, NCCL_SHRINK_ABORT = 1 };

typedef struct ncclComm *ncclComm_t;
typedef struct CUstream_st *cudaStream_t;

typedef struct ncclUniqueId {
  char internal[128];
} ncclUniqueId;

/* The start of a communicator's settings. Each version adds fields, and `size` counts them. */
typedef struct ncclConfig {
  size_t size;
  unsigned magic, version;
  int blocking;
} ncclConfig_t;

/* A call's settings. All but the last only tune NCCL's own kernels. */
typedef struct ncclCollConfig {
  size_t size;
  unsigned magic, version;
  void *extensions;
  int block_limits[4];
  const char *algorithms;
  int policies[2];
  uint64_t profiler_tag;
  struct CUevent_st *launchCompletionEvent;
} ncclCollConfig_t;

typedef struct ncclTeam {
  int nRanks, rank, stride;
} ncclTeam_t;

/* The head of an exported function. Each has a second name, for profilers that wrap the first. */
#define EXPORT_AS(type, name, ...)                                                                 \
  GALOP_API type name(__VA_ARGS__);                                                                \
  GALOP_API type p##name(__VA_ARGS__) __attribute__((alias(#name)));                               \
  type name(__VA_ARGS__)
#define EXPORT(name, ...) EXPORT_AS(ncclResult_t, name, __VA_ARGS__)

#endif
