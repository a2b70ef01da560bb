/* NCCL, opened at run time. */
#ifndef GALOP_COMM_NCCL_LIBRARY_H
#define GALOP_COMM_NCCL_LIBRARY_H

#include <galop/status.h>

#include <nccl.h>

#define NCCL_SYMBOLS(X)                                                                            \
  X(ncclAllGather)                                                                                 \
  X(ncclAllReduce)                                                                                 \
  X(ncclBroadcast)                                                                                 \
  X(ncclCommAbort)                                                                                 \
  X(ncclCommDestroy)                                                                               \
  X(ncclCommFinalize)                                                                              \
  X(ncclCommGetAsyncError)                                                                         \
  X(ncclCommInitRankConfig)                                                                        \
  X(ncclGetErrorString)                                                                            \
  X(ncclGetLastError)                                                                              \
  X(ncclGetUniqueId)                                                                               \
  X(ncclGetVersion)                                                                                \
  X(ncclGroupEnd) X(ncclGroupStart) X(ncclRecv) X(ncclReduce) X(ncclReduceScatter) X(ncclSend)

typedef struct nccl_library {
#define NCCL_POINTER(name) __typeof__(name) *(name);
  NCCL_SYMBOLS(NCCL_POINTER)
#undef NCCL_POINTER
} nccl_library_t;

/* Filled once nccl_open has succeeded. */
extern nccl_library_t nccl;

galop_status_t nccl_open(void);

/* Work in progress is no failure. */
galop_status_t nccl_status(ncclResult_t result, const char *call);

#endif
