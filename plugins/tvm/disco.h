/* The functions that TVM's Disco gives its workers. docs/tvm.md has their arguments. */
#ifndef GALOP_PLUGINS_TVM_DISCO_H
#define GALOP_PLUGINS_TVM_DISCO_H

#include "runtime.h"

#define DISCO "runtime.disco."

/* X(name after DISCO, callback after disco_). Disco has the collectives under "nccl." too. */
#define DISCO_COLLECTIVES(X) DISCO_ON_PARTS(X) DISCO_ON_WHOLES(X)

#define DISCO_ON_PARTS(X)                                                                          \
  X("allgather", allgather)                                                                        \
  X("scatter_from_worker0", scatter)                                                               \
  X("gather_to_worker0", gather)

#define DISCO_ON_WHOLES(X)                                                                         \
  X("allreduce", allreduce)                                                                        \
  X("broadcast_from_worker0", broadcast)                                                           \
  X("send_to_next_group", send_to_next_group)                                                      \
  X("recv_from_prev_group", recv_from_prev_group)                                                  \
  X("send_to_worker", send_to_worker)                                                              \
  X("recv_from_worker", recv_from_worker)                                                          \
  X("recv_from_worker0", recv_from_worker0)                                                        \
  X("sync_worker", sync_worker)

/* The rest of those that are a built-in function under another name. */
#define DISCO_ALIASES(X)                                                                           \
  X("world_size", world_size)                                                                      \
  X("worker_rank", worker_rank)                                                                    \
  X("device", device)                                                                              \
  X("empty", empty)                                                                                \
  X("bind_worker_to_cpu_core", bind_worker_to_cpu_core)

#define DISCO_OTHERS(X)                                                                            \
  X("worker_id", worker_id)                                                                        \
  X("compiled_ccl", compiled_ccl)                                                                  \
  X("nccl.test_send_to_next_group_recv_from_prev_group", pass_to_next_group)                       \
  X("nccl.test_worker2_sends_to_worker0", pass_from_worker2)                                       \
  X("load_vm_module", load_vm_module)                                                              \
  X("cuda_ipc.alloc_storage", ipc_alloc_storage)                                                   \
  X("cuda_ipc.custom_allreduce", ipc_allreduce)                                                    \
  X("cuda_ipc.cuda_ipc_memory_allocator_clear", ipc_clear)                                         \
  X("nvshmem.init_nvshmem_uid", nvshmem_id)                                                        \
  X("nvshmem.init_nvshmem", nvshmem_init)                                                          \
  X("nvshmem.init_nvshmem_wrapper", nvshmem_init_from_json)                                        \
  X("nvshmem.finalize_nvshmem", nvshmem_finalize)                                                  \
  X("nvshmem.empty", nvshmem_empty)                                                                \
  X("nvshmem.barrier_all_on_current_stream", nvshmem_barrier)                                      \
  X("nvshmem.barrier_all_on_stream", nvshmem_barrier_on)                                           \
  X("ShardLoader", loader_create)                                                                  \
  X("ShardLoaderLoad", loader_load)                                                                \
  X("ShardLoaderLoadAll", loader_load_all)                                                         \
  X("ShardLoaderLoadPresharded", loader_load_presharded)                                           \
  X("ShardLoaderLoadAllPresharded", loader_load_all_presharded)                                    \
  X("ShardLoaderLoadParamOnWorker0", loader_load_on_worker0)

#define DECLARE_DISCO(name, callback) FUNCTION(disco_##callback);
DISCO_COLLECTIVES(DECLARE_DISCO)
DISCO_ALIASES(DECLARE_DISCO)
DISCO_OTHERS(DECLARE_DISCO)

/* Calls a function of a module, as by galop_function_call. */
galop_status_t call_in_module(galop_module_t *module, const char *name, const galop_value_t *args,
                              int32_t count, galop_value_t *result);
galop_status_t call_builtin(const char *name, const galop_value_t *args, int32_t count,
                            galop_value_t *result);

/* Calls `callback` with the conversions that TVM makes for a typed function: an array of ints
 * becomes a shape, and a string after a shape becomes a dtype. */
galop_status_t call_leniently(galop_callback_t *callback, void *context, const galop_value_t *args,
                              int32_t count, galop_value_t *result);

#endif
