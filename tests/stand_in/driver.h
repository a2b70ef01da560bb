/* The stand-in's own parts. One lock covers them all. */
#ifndef GALOP_TESTS_STAND_IN_DRIVER_H
#define GALOP_TESTS_STAND_IN_DRIVER_H

#include "base/common.h"
#include "stand_in.h"

#include <cuda.h>
#include <stdint.h>
#include <sys/queue.h>

enum { MOST_GPUS = 16 };

/* A GPU, and its primary context. */
typedef struct CUctx_st {
  int id;     /* in this process */
  int serial; /* on this host */
  bool is_open;
  uint32_t peers; /* bits of the GPUs to which it has enabled access */
  size_t used_bytes;
  CUstream legacy_stream;
  CUmemoryPool default_pool;
} gpu_t;

typedef struct host {
  int gpus, driver_version, capability;
  size_t memory_bytes;
  bool has_peer_access;
} host_t;

extern host_t host;
extern gpu_t gpus[MOST_GPUS];
extern _Thread_local gpu_t *current;

#define TRY(call)                                                                                  \
  do {                                                                                             \
    CUresult result_ = (call);                                                                     \
    if (result_)                                                                                   \
      return result_;                                                                              \
  } while (0)
#define NEED(condition, error) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_##error)

/* Every call begins with one of these, and holds the lock until it returns. */
#define ENTER()                                                                                    \
  __attribute__((cleanup(leave))) CUresult entry_ = enter(__func__);                               \
  TRY(entry_)
#define ENTER_CONTEXT()                                                                            \
  ENTER();                                                                                         \
  NEED(current, INVALID_CONTEXT)
CUresult enter(const char *call);
void leave(const CUresult *entry);

void lock(void);
void unlock(void);
void announce_change(void);
void await_change(void);
void note(const char *name, int gpu); /* counts and logs */
void *allocate(size_t bytes);         /* zeroed; never NULL */
void run_detached(void *(*body)(void *), void *argument);

/* Ends the process, for a mistake that a real driver would answer with garbage or a dead context.
 */
_Noreturn void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Begins every handle. None is ever freed, so any use after its end is caught. */
typedef struct handle {
  const char *kind;
  gpu_t *gpu;
  bool is_alive;
  struct handle *next;
} handle_t;
void *handle_new(const char *kind, gpu_t *gpu, size_t bytes);
void handle_check(const void *handle, const char *kind);

/* Something that a stream does. `run` has the lock, and may give it up meanwhile. */
typedef struct work {
  void (*run)(struct work *work, gpu_t *gpu);
  STAILQ_ENTRY(work) queue;
  size_t bytes; /* of the struct that begins with this, which may be copied */
} work_t;
typedef STAILQ_HEAD(, work) work_list_t;
work_t *work_copy(const work_t *work);

struct CUstream_st {
  handle_t handle;
  unsigned flags;
  work_list_t pending;
  uint64_t queued, done;
  CUgraph capture;
  work_t *last_node; /* in the capture */
  bool is_joined;    /* another stream of the capture waits for `last_node` */
  CUstream next;
};

/* Resolves the default streams. The stream must be of the current context. */
CUresult stream_find(CUstream *stream);

/* Queues or captures a copy of `work`. */
CUresult stream_add(CUstream stream, const work_t *work);
#define WORK(type, function) .work = {.run = (function), .bytes = sizeof(type)}

void stream_drain(CUstream stream);
void gpu_drain(const gpu_t *gpu);
CUstream first_stream(void);

void stream_await_event(CUstream stream, CUevent event);
void stream_record_event(CUstream stream, CUevent event);

/* Each launch of the graph will begin by waiting for the event, or end by recording it. */
void capture_add_event(CUgraph graph, CUevent event, bool records);
CUresult capture_add(CUstream stream, const work_t *work);
CUresult capture_spoil(CUgraph graph, CUresult why);
bool capture_is_open(CUgraph graph);

/* For calls that a capture forbids unless its mode, or this thread's, is relaxed. */
CUresult capture_check_unsafe_call(void);

/* What memory a GPU can reach; `what` is for the fault's message. */
void memory_check(const gpu_t *gpu, const void *address, size_t bytes, const char *what);
bool memory_is_known(const void *address);

/* Physical memory, which processes share through a descriptor. */
typedef struct pages {
  handle_t handle;
  int fd, references;
  size_t bytes;
  bool is_imported;
} pages_t;
CUresult pages_create(gpu_t *gpu, size_t bytes, pages_t **out);
pages_t *pages_adopt(gpu_t *gpu, int fd);
void pages_release(pages_t *pages);

typedef enum { PLAIN, IMPORTED, MAPPED, POOLED, MANAGED, PINNED, REGISTERED } origin_t;

/* A range of addresses that the driver knows. */
typedef struct block {
  handle_t handle;
  origin_t origin;
  char *base;
  size_t bytes;
  pages_t *pages;
  uint32_t *access, own_access; /* bits of the GPUs that were granted it */
  CUmemoryPool pool;
  LIST_ENTRY(block) all;
} block_t;

/* Maps `pages` at `base`, or anywhere if that is NULL, and takes over a reference to them. */
block_t *block_map(origin_t origin, pages_t *pages, void *base, size_t bytes, size_t offset);
block_t *block_at(const void *address);
void block_free(block_t *block);

/* How another process finds an allocation. */
typedef struct ticket {
  int pid, fd, serial;
} ticket_t;
ticket_t ticket_for(const block_t *block);
CUresult ticket_redeem(const ticket_t *ticket, origin_t origin, block_t **out);

/* Sets or clears a GPU's bit in `*access`, to memory that lies on `owner`. */
CUresult access_grant(uint32_t *access, const gpu_t *owner, const CUmemAccessDesc *grant);

#define POINTER(address) ((char *)(uintptr_t)(address)) /* NOLINT(performance-no-int-to-ptr) */

#endif
