/* Sessions: one controller drives many workers.
 *
 * Every worker runs every call, in order. A call returns at once with a reference, which names one
 * value on each worker. A function that queues blocks only while the queue is full.
 *
 * One thread at a time may use a session. Meanwhile any others may collect results, by
 * galop_session_poll, _wait, _notify, _get and _read, and may cancel and release references.
 *
 * A call that fails on a worker fails its reference and every call that takes it. Earlier calls
 * still finish, and their results can be collected; collectives from that call on are abandoned.
 * Every other wait then returns the same first cause, until galop_session_recover. */
#ifndef GALOP_SESSION_H
#define GALOP_SESSION_H

#include <galop/comm.h>
#include <galop/module.h>

typedef struct galop_session galop_session_t;
typedef struct galop_ref galop_ref_t;

#define GALOP_ALL_WORKERS (-1)
#define GALOP_MAX_ARGUMENTS 8192

typedef enum galop_mode {
  GALOP_MODE_THREAD = 0,
  GALOP_MODE_PROCESS = 1, /* each worker is a spawned process that ends with the controller */
  GALOP_MODE_MPI = 2,     /* each worker is a rank of an MPI job, on any host */
  GALOP_MODE_NETWORK = 3, /* worker 0 is a thread, and the others come by galop_worker_join */
} galop_mode_t;

/* Zero selects the default of every field. */
typedef struct galop_session_options {
  size_t struct_size;
  int workers; /* at most GALOP_MAX_HOST_RANKS on a host; under MPI, the job's ranks */
  int groups;  /* must divide `workers`; each group is a run of consecutive workers */
  galop_mode_t mode;
  DLDeviceType device_type; /* kDLCPU or kDLCUDA */
  const int *device_ids;   /* one for each worker; by default they take their host's GPUs in turn */
  const char *backend;     /* as in galop_comm_options_t */
  double timeout;          /* the longest that any wait may see no progress, in seconds */
  const char *worker_path; /* by default $GALOP_WORKER, or galop-worker beside the library */
  const void *mpi_comm;    /* under MPI, as in galop_bootstrap_create_mpi */
  bool local_worker0;   /* among processes, worker 0 is a thread that shares values with this one */
  int max_replacements; /* of one worker, with no successful wait in between; by default 5 */
  const char *address;  /* for GALOP_MODE_NETWORK: the HOST:PORT to listen on */
  const char *secret;   /* that its workers must hold; by default $GALOP_SECRET */
} galop_session_options_t;

/* Returns once every worker is ready. `options` may be NULL.
 *
 * Under MPI every rank calls it, and only rank 0 gets the session. On the others it serves until
 * that closes, and then gives NULL. Galop calls MPI from its own threads meanwhile, so a program
 * that starts MPI itself needs MPI_THREAD_SERIALIZED, or MPI_THREAD_MULTIPLE to use it too. */
GALOP_API galop_status_t galop_session_create(const galop_session_options_t *options,
                                              galop_session_t **out);

/* Lets the queued calls finish, stops the workers, and returns any failure not yet recovered from.
 * After a cancel, a timeout or a death the queue is dropped: a process that does not stop is
 * killed, and a thread is left to end alone.
 * The handle must still be released, and closing again does nothing. Releasing a session and all
 * its references closes it too, so the last of those releases may wait. */
GALOP_API galop_status_t galop_session_close(galop_session_t *session);

GALOP_API int galop_session_workers(const galop_session_t *session);

/* Queues a call of `function`. Arguments are references, None, numbers, dtypes, devices, strings,
 * bytes, shapes, dense CPU tensors, and arrays of all these but references, at any size. Each
 * worker gets its own copy, with tensors on the CPU. A reference may be released as soon as the
 * call is queued. `out` may be NULL. */
GALOP_API galop_status_t galop_session_call(galop_session_t *session, galop_ref_t *function,
                                            const galop_value_t *args, int32_t count,
                                            galop_ref_t **out);

enum {
  /* The result will be collected. Process workers send it at once if it is small, and GPU workers
   * mark its place in their stream, so that getting it waits for no later kernel. */
  GALOP_CALL_REPLY = 1,
  /* A worker that replaces another makes this call again, if it has the function and arguments.
   * It does so alone, so the function must not communicate. */
  GALOP_CALL_RESTORE = 2,
  /* The call runs as usual even while a program is being recorded. */
  GALOP_CALL_UNRECORDED = 4,
};

typedef struct galop_call_options {
  size_t struct_size;
  double timeout; /* in place of the session's while the call runs; INFINITY for none */
  uint64_t flags;
} galop_call_options_t;

/* As galop_session_call. `options` may be NULL. */
GALOP_API galop_status_t galop_session_submit(galop_session_t *session, galop_ref_t *function,
                                              const galop_value_t *args, int32_t count,
                                              const galop_call_options_t *options,
                                              galop_ref_t **out);

/* Queues galop_module_load on every worker. The path is resolved here, and must exist here. */
GALOP_API galop_status_t galop_session_load(galop_session_t *session, const char *path,
                                            galop_ref_t **out);

/* Queues a look-up in `module`; with NULL, in the registry and then the built-in functions. */
GALOP_API galop_status_t galop_session_function(galop_session_t *session, galop_ref_t *module,
                                                const char *name, galop_ref_t **out);

/* Queues the allocation of an uninitialised tensor on every worker's device. */
GALOP_API galop_status_t galop_session_empty(galop_session_t *session, DLDataType dtype, int ndim,
                                             const int64_t *shape, galop_ref_t **out);

/* Queues pinning worker w to `cores[w]`. A list shorter than the workers is refused. */
GALOP_API galop_status_t galop_session_bind(galop_session_t *session, const int64_t *cores,
                                            size_t count);

/* Waits until one worker or GALOP_ALL_WORKERS, and their streams, have finished every call. */
GALOP_API galop_status_t galop_session_sync(galop_session_t *session, int worker);

/* A reference is done once its call has returned on `worker`, or on GALOP_ALL_WORKERS, or once the
 * session has failed in that call or before it. Getting it then tells which. */
GALOP_API galop_status_t galop_session_poll(galop_session_t *session, galop_ref_t *ref, int worker,
                                            bool *done);

/* Waits until one of `refs` is done, and gives its index in `*first`, which may be NULL. Returns
 * the session's failure if that is why. After `seconds`, which may be INFINITY, it gives `count`
 * instead, and nothing fails. */
GALOP_API galop_status_t galop_session_wait(galop_session_t *session, galop_ref_t *const *refs,
                                            size_t count, int worker, double seconds,
                                            size_t *first);

/* For event loops. Calls `callback` once, on a thread of the session, when `ref` is done or the
 * session closes. Deadlines run meanwhile. The callback may collect, but holds up later ones. */
GALOP_API galop_status_t galop_session_notify(galop_session_t *session, galop_ref_t *ref,
                                              int worker, void (*callback)(void *context),
                                              void *context);

/* Copy between a CPU tensor and a worker's tensor of the same dtype and element count. A write
 * waits for the queue, and may go to GALOP_ALL_WORKERS; a read waits as galop_session_get does.
 * After a failure the target's contents are unspecified. */
GALOP_API galop_status_t galop_session_write(galop_session_t *session, galop_ref_t *ref, int worker,
                                             const DLTensor *from);
GALOP_API galop_status_t galop_session_read(galop_session_t *session, galop_ref_t *ref, int worker,
                                            const DLTensor *to);

/* Gives one worker's value. It waits for the call that made it, and for later calls only if they
 * could change it: those that take a tensor, or all if the worker also holds it elsewhere or a call
 * has taken any other kind of object. A thread worker shares its live object. From a process come
 * copies of scalars, strings, bytes, shapes, arrays and tensors (on the CPU). Any other value fails
 * only this request. */
GALOP_API galop_status_t galop_session_get(galop_session_t *session, galop_ref_t *ref, int worker,
                                           galop_value_t *out);

/* Replaces the value of one worker or of GALOP_ALL_WORKERS, and waits. A process gets a copy, with
 * tensors on its device. Threads share the object, but never a tensor's memory with each other:
 * they get copies, on the same kind of device, if several are set at once, or if another worker
 * shares that memory through an earlier set or get whose tensor still lives. If `value` is a
 * reference, each worker takes its own value of that. */
GALOP_API galop_status_t galop_session_set(galop_session_t *session, galop_ref_t *ref, int worker,
                                           galop_value_t value);

/* Fails the present and later waits as cancelled, and makes workers skip the calls they have not
 * begun. Safe from any thread and from a signal handler. */
GALOP_API void galop_session_cancel(galop_session_t *session);

/* Waits for the workers to drain, then forgets the failure and resets every communicator and
 * symmetric heap that they have made. Values stay as they are, and failed references stay failed.
 *
 * It replaces each process worker that has died, or whose GPU has faulted. The new one has the
 * modules, functions, programs and weights of the old; any other value is lost there, and using it
 * fails with GALOP_ERR_STATE. An MPI rank's death is final. */
GALOP_API galop_status_t galop_session_recover(galop_session_t *session);

/* Waits for the workers, and gives back the physical memory of their pools, as galop_resource_sleep
 * does, and on GPUs that of their communicators and symmetric heaps, whose contents are always
 * kept. Values, programs and graphs are good again after the wake. Meanwhile calls and transfers
 * are refused; recovering wakes the session.
 *
 * If a worker cannot follow, as when memory is short, all turn back and the session has not failed.
 */
GALOP_API galop_status_t galop_session_sleep(galop_session_t *session, bool keep);
GALOP_API galop_status_t galop_session_wake(galop_session_t *session);

/* The worker that the present failure is about, or -1 if there is none, as after a cancel. */
GALOP_API int galop_session_failed_worker(galop_session_t *session);

/* How often a worker, or GALOP_ALL_WORKERS in all, has been replaced. */
GALOP_API int galop_session_replacements(galop_session_t *session, int worker);

/* What was given to galop_worker_set_details by the function that failed `ref` on `worker`, or with
 * a NULL `ref` by the one that caused the present failure. None if nothing was. */
GALOP_API galop_status_t galop_session_failure_details(galop_session_t *session, galop_ref_t *ref,
                                                       int worker, galop_value_t *out);

/* Programs. Between begin and end, calls are recorded instead of run, and nothing may wait.
 * Loads, look-ups and bindings are not recorded, and run as usual.
 * `parameters` receives `count` references that stand for the program's arguments. They and the
 * results of recorded calls mean nothing afterwards, and must still be released. */
GALOP_API galop_status_t galop_program_begin(galop_session_t *session, int32_t count,
                                             galop_ref_t **parameters);

enum {
  /* On a GPU, capture the calls as a CUDA graph the first time the program gets each list of
   * arguments, and launch that afterwards. The functions' host code then runs only at capture, and
   * each launch overwrites the same result. */
  GALOP_PROGRAM_GRAPH = 1,
};

/* Gives a function for galop_session_call that replays the calls and returns `result`, which may
 * be NULL. It keeps the values of all references that the calls took from outside. */
GALOP_API galop_status_t galop_program_end(galop_session_t *session, galop_ref_t *result,
                                           unsigned flags, galop_ref_t **out);

/* What a function can know about the worker that runs it. All of it is lent, for as long as the
 * worker runs. The communicators are for its thread alone. */
typedef struct galop_worker {
  int id;
  int workers;
  int group_id;
  int groups;
  galop_mode_t mode;
  DLDevice device;
  galop_stream_t *stream;
  galop_resource_t *resource; /* a pool over the default resource of `device` */
  galop_comm_t *world;        /* all workers */
  galop_comm_t *group;        /* those of this group */
  int epoch; /* rises whenever a worker is replaced; graphs with collectives are then out of date */
} galop_worker_t;

/* Fails on a thread that is no worker. */
GALOP_API galop_status_t galop_worker_current(const galop_worker_t **out);

/* Makes this thread's worker retain `object` until its session ends: for state that a module keeps
 * in statics. The worker then releases it, latest first, after its values and before its
 * communicators. */
GALOP_API galop_status_t galop_worker_keep(void *object);

/* Makes this thread's worker call `callback` where it would release an object kept now. */
GALOP_API galop_status_t galop_worker_defer(void (*callback)(void *context), void *context);

/* Restarts the deadline, from a worker's thread or any thread of a worker process. Elsewhere it
 * does nothing. */
GALOP_API void galop_worker_progress(void);

/* For a function that is about to fail, and has more to say than a message holds, such as a
 * traceback. `details` is any value that can leave a process. */
GALOP_API galop_status_t galop_worker_set_details(galop_value_t details);

/* For a function that is about to fail before it has done anything. If it does so on every worker,
 * only its reference and the calls that take that fail, and the session does not. */
GALOP_API galop_status_t galop_worker_decline(void);

/* For language bindings. When a value that cannot leave this worker's process is asked for, the
 * controller gets `pack(value, limit)` in its place. That may run on another thread, beside a later
 * call. `limit` is None, or after a call with GALOP_CALL_REPLY a number of bytes: `pack` should
 * then give None at once unless the result is sure to be smaller. */
GALOP_API galop_status_t galop_worker_set_packer(galop_function_t *pack);

/* The built-in functions, as a module. */
GALOP_API galop_status_t galop_builtin_module(galop_module_t **out);

/* The body of a worker process: serves the session that spawned it. A program that registers its
 * own functions and then calls this can be a session's `worker_path`. Returns when the session
 * closes, or at once with GALOP_ERR_STATE in a process that no session spawned. */
GALOP_API galop_status_t galop_worker_serve(int argc, char **argv);

/* Makes this process a worker of the GALOP_MODE_NETWORK session that listens at `address`, and
 * returns when that closes. It waits `timeout` for the controller to listen. If the session is
 * full, it waits to replace a worker. `secret` may be NULL, for $GALOP_SECRET. */
GALOP_API galop_status_t galop_worker_join(const char *address, const char *secret, double timeout);

#endif
