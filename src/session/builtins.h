/* The built-in functions. docs/builtins.md gives their arguments. */
#ifndef GALOP_SESSION_BUILTINS_H
#define GALOP_SESSION_BUILTINS_H

#include "session/worker.h"

#define BUILTIN(name)                                                                              \
  galop_status_t builtin_##name(void *context, const galop_value_t *args, int32_t count,           \
                                galop_value_t *result)

#define BUILTINS(X)                                                                                \
  X(identity)                                                                                      \
  X(item)                                                                                          \
  X(empty)                                                                                         \
  X(load_module)                                                                                   \
  X(get_function)                                                                                  \
  X(open_weights)                                                                                  \
  X(read_weight)                                                                                   \
  X(worker_id)                                                                                     \
  X(worker_rank)                                                                                   \
  X(world_size)                                                                                    \
  X(device)                                                                                        \
  X(backend)                                                                                       \
  X(explain)                                                                                       \
  X(sync_worker)                                                                                   \
  X(bind_worker_to_cpu_core)                                                                       \
  X(symmetric_heap)                                                                                \
  X(symmetric_empty)                                                                               \
  X(symmetric_clear)                                                                               \
  X(sleep_step)                                                                                    \
  X(share)                                                                                         \
  X(open_ticket)                                                                                   \
  X(split)                                                                                         \
  X(barrier)                                                                                       \
  X(allreduce)                                                                                     \
  X(allreduce_sum)                                                                                 \
  X(allreduce_prod)                                                                                \
  X(allreduce_min)                                                                                 \
  X(allreduce_max)                                                                                 \
  X(allreduce_avg)                                                                                 \
  X(allreduce_and)                                                                                 \
  X(allreduce_or)                                                                                  \
  X(allreduce_xor)                                                                                 \
  X(allreduce_rms_norm)                                                                            \
  X(reduce)                                                                                        \
  X(reduce_scatter)                                                                                \
  X(allgather)                                                                                     \
  X(broadcast)                                                                                     \
  X(scatter)                                                                                       \
  X(gather)                                                                                        \
  X(all_to_all)                                                                                    \
  X(send_recv)                                                                                     \
  X(send_to_worker)                                                                                \
  X(recv_from_worker)                                                                              \
  X(recv_from_worker0)                                                                             \
  X(send_to_next_group)                                                                            \
  X(recv_from_prev_group)

#define DECLARE_BUILTIN(name) BUILTIN(name);
BUILTINS(DECLARE_BUILTIN)

/* The ranks that a function acts among, with what it needs to reach them. */
typedef struct scope {
  const galop_worker_t *worker;
  galop_comm_t *comm;
  galop_stream_t *stream;
  int rank, size;
} scope_t;

/* `in_group` is true for the worker's group, a communicator, or NULL or false for all workers. */
galop_status_t scope_of(const galop_value_t *in_group, scope_t *out);

#endif
