/* Sessions: one controller drives many workers.
 *
 * Every worker runs every call, in order. A call returns at once with a reference, which names one
 * value on each worker. One thread at a time may use a session; galop_session_cancel and releasing
 * a reference are safe from any. A function that queues blocks only while the queue is full.
 *
 * A call that fails on a worker fails its reference and every call that takes it. Earlier calls
 * still finish; collectives from that call on are abandoned. Every function here that waits then
 * returns the same first cause, until galop_session_recover. A worker's death is final. */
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
} galop_mode_t;

/* Zero selects the default of every field. */
typedef struct galop_session_options {
  size_t struct_size;
  int workers; /* 1 to GALOP_MAX_HOST_RANKS; under MPI, the job's ranks */
  int groups;  /* must divide `workers`; each group is a run of consecutive workers */
  galop_mode_t mode;
  DLDeviceType device_type; /* kDLCPU or kDLCUDA */
  const int *device_ids;   /* one for each worker; by default they take their host's GPUs in turn */
  const char *backend;     /* as in galop_comm_options_t */
  double timeout;          /* the longest that any wait may see no progress, in seconds */
  const char *worker_path; /* by default $GALOP_WORKER, or galop-worker beside the library */
  const void *mpi_comm;    /* under MPI, as in galop_bootstrap_create_mpi */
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
 * bytes and shapes, 256 KiB in all. They are copied, and a reference may be released as soon as the
 * call is queued. `out` may be NULL. */
GALOP_API galop_status_t galop_session_call(galop_session_t *session, galop_ref_t *function,
                                            const galop_value_t *args, int32_t count,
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

/* Copy between a CPU tensor and a worker's tensor of the same dtype and element count, and wait.
 * A write may go to GALOP_ALL_WORKERS. After a failure the target's contents are unspecified. */
GALOP_API galop_status_t galop_session_write(galop_session_t *session, galop_ref_t *ref, int worker,
                                             const DLTensor *from);
GALOP_API galop_status_t galop_session_read(galop_session_t *session, galop_ref_t *ref, int worker,
                                            const DLTensor *to);

/* Waits for one worker's value and gives it. A thread worker shares its live object.
 * From a process come copies of scalars, strings, bytes, shapes, arrays and tensors (on the CPU).
 */
GALOP_API galop_status_t galop_session_get(galop_session_t *session, galop_ref_t *ref, int worker,
                                           galop_value_t *out);

/* Replaces the value of one worker or of GALOP_ALL_WORKERS, and waits. A process gets a copy, with
 * tensors on its device. Threads share the object, but never a tensor's memory with each other:
 * they get copies, on the same kind of device, if several are set at once, or if another worker
 * shares that memory through an earlier set or get whose tensor still lives. */
GALOP_API galop_status_t galop_session_set(galop_session_t *session, galop_ref_t *ref, int worker,
                                           galop_value_t value);

/* Fails the present and later waits as cancelled, and makes workers skip the calls they have not
 * begun. Safe from any thread and from a signal handler. */
GALOP_API void galop_session_cancel(galop_session_t *session);

/* Waits for the workers to drain, then forgets the failure and resets every communicator and
 * symmetric heap that they have made. Values stay as they are, and failed references stay failed.
 */
GALOP_API galop_status_t galop_session_recover(galop_session_t *session);

/* The worker that the present failure is about, or -1 if there is none, as after a cancel. */
GALOP_API int galop_session_failed_worker(galop_session_t *session);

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
} galop_worker_t;

/* Fails on a thread that is no worker. */
GALOP_API galop_status_t galop_worker_current(const galop_worker_t **out);

/* Makes this thread's worker retain `object` until its session ends: for state that a module keeps
 * in statics. The worker then releases it, latest first, after its values and before its
 * communicators. */
GALOP_API galop_status_t galop_worker_keep(void *object);

/* Makes this thread's worker call `callback` where it would release an object kept now. */
GALOP_API galop_status_t galop_worker_defer(void (*callback)(void *context), void *context);

/* The built-in functions, as a module. */
GALOP_API galop_status_t galop_builtin_module(galop_module_t **out);

/* The body of a worker process: serves the session that spawned it. A program that registers its
 * own functions and then calls this can be a session's `worker_path`. Returns when the session
 * closes, or at once with GALOP_ERR_STATE in a process that no session spawned. */
GALOP_API galop_status_t galop_worker_serve(int argc, char **argv);

#endif
