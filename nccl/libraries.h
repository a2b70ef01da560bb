/* The CUDA driver and the real NCCL, each opened at its first use. */
#ifndef GALOP_NCCL_LIBRARIES_H
#define GALOP_NCCL_LIBRARIES_H

#include "api.h"

/* A thread's current GPU, which is how NCCL's calls name one. */
typedef struct gpu {
  DLDevice device;
  void *context; /* NULL if the thread has not used CUDA yet */
} gpu_t;

galop_status_t gpu_get_current(gpu_t *out);
galop_status_t gpu_set_current(const gpu_t *gpu);
galop_status_t gpu_record_event(struct CUevent_st *event, cudaStream_t stream);

/* clang-format off */
#define BUFFERS const void *, void *, size_t, ncclDataType_t
#define REAL_FUNCTIONS(X)                                                                          \
  X(ncclGetUniqueId, ncclUniqueId *)                                                               \
  X(ncclCommInitRankConfig, ncclComm_t *, int, ncclUniqueId, int, ncclConfig_t *)                  \
  X(ncclCommSplit, ncclComm_t, int, int, ncclComm_t *, ncclConfig_t *)                             \
  X(ncclCommShrink, ncclComm_t, int *, int, ncclComm_t *, ncclConfig_t *, int)                     \
  X(ncclCommCount, ncclComm_t, int *)                                                              \
  X(ncclCommUserRank, ncclComm_t, int *)                                                           \
  X(ncclCommGetAsyncError, ncclComm_t, ncclResult_t *)                                             \
  X(ncclCommDestroy, ncclComm_t)                                                                   \
  X(ncclCommAbort, ncclComm_t)                                                                     \
  X(ncclGroupStart, void)                                                                          \
  X(ncclGroupEnd, void)                                                                            \
  X(ncclRedOpCreatePreMulSum, ncclRedOp_t *, void *, ncclDataType_t, int, ncclComm_t)              \
  X(ncclRedOpDestroy, ncclRedOp_t, ncclComm_t)                                                     \
  X(ncclAllReduce, BUFFERS, ncclRedOp_t, ncclComm_t, cudaStream_t)                                 \
  X(ncclReduce, BUFFERS, ncclRedOp_t, int, ncclComm_t, cudaStream_t)                               \
  X(ncclReduceScatter, BUFFERS, ncclRedOp_t, ncclComm_t, cudaStream_t)                             \
  X(ncclAllGather, BUFFERS, ncclComm_t, cudaStream_t)                                              \
  X(ncclBroadcast, BUFFERS, int, ncclComm_t, cudaStream_t)                                         \
  X(ncclAlltoAll, BUFFERS, ncclComm_t, cudaStream_t)                                               \
  X(ncclGather, BUFFERS, int, ncclComm_t, cudaStream_t)                                            \
  X(ncclScatter, BUFFERS, int, ncclComm_t, cudaStream_t)                                           \
  X(ncclSend, const void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t)                 \
  X(ncclRecv, void *, size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t)
/* clang-format on */

typedef struct real_nccl {
#define X(name, ...) ncclResult_t (*name)(__VA_ARGS__);
  REAL_FUNCTIONS(X)
#undef X
  const char *(*ncclGetLastError)(ncclComm_t);
} real_nccl_t;

/* Filled once real_open has succeeded. */
extern real_nccl_t real;

galop_status_t real_open(void);
galop_status_t real_status(ncclResult_t result, const char *call);

/* Calls the real NCCL, and gives a status. */
#define REAL(name, ...) real_status(real.name(__VA_ARGS__), #name)

#endif
