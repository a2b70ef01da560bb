/* Test cases and assertions. Run with no argument, a test program lists its cases; with one of
 * them, it runs that. */
#ifndef GALOP_TESTS_CHECK_H
#define GALOP_TESTS_CHECK_H

#include <galop/galop.h>

#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CPU ((DLDevice){kDLCPU, 0})

void register_test(const char *name, const char *variants, CMUnitTestFunction body);

/* One case for each word of `variants`. "gpu" in the word selects the GPU, "process" process
 * workers, "openmpi" or "mpich" the ranks of that MPI, "ucx" those of `galop worker`, and "heavy"
 * marks a case that sanitizer runs leave out. Ranks of those kinds act as hosts of two, unless the
 * word has "apart", "fours", "dealt" or "together".
 * "nccl" selects that back end on process workers unless it says "thread", or with "auto" or
 * "strict" lets those use it. "standin4" selects the stand-in driver with that many GPUs; such a
 * word has no "gpu". */
#define TEST_ON(name, variants)                                                                    \
  static void name(void **unused);                                                                 \
  __attribute__((constructor)) static void register_##name(void) {                                 \
    register_test(#name, variants, name);                                                          \
  }                                                                                                \
  static void name(void **unused)

#define TEST(name) TEST_ON(name, "cpu")
#define DEVICES "cpu gpu"
#define MODES "thread process"
#define NETWORKS " openmpi mpich ucx"
#define MODES_AND_DEVICES "thread process gpu-thread gpu-process"

const char *test_variant(void);
DLDevice test_device(void);
int stand_in_gpus(void); /* 0 if the variant has no stand-in driver */

/* From now on, test_device() on this thread is that rank's. Ranks take the GPUs in turn. */
void use_gpu_of_rank(int rank);

bool test_uses_processes(void); /* ranks of a network count */
bool test_spans_hosts(void);

/* A function of the stand-in driver: one of CUDA's, or of stand_in/stand_in.h. */
#define DRIVER(name) ((__typeof__(name) *)dlsym(RTLD_DEFAULT, DRIVER_TEXT(name)))
#define DRIVER_TEXT(name) #name

/* $GALOP_TEST_FULL selects the full size. */
long size_of_run(long usual, long full);

_Noreturn void skip_because(const char *reason);

/* Ends the process, so unlike cmocka's assertions it works on any thread. */
_Noreturn void fail_status(galop_status_t got, galop_status_t wanted, const char *fragment,
                           const char *file, int line);

bool message_has(const char *fragment);

#define assert_fails(call, wanted, fragment)                                                       \
  do {                                                                                             \
    galop_status_t got_ = (call);                                                                  \
    if (got_ != (wanted) || !message_has(fragment))                                                \
      fail_status(got_, wanted, fragment, __FILE__, __LINE__);                                     \
  } while (0)
#define assert_ok(call) assert_fails(call, GALOP_OK, "")

#define release_all(...)                                                                           \
  release_handles((void *[]){__VA_ARGS__}, COUNT_OF(((void *[]){__VA_ARGS__})))
void release_handles(void **handles, size_t count);

double seconds_now(void);
void sleep_seconds(double seconds);
int open_descriptors(void);

/* A CPU tensor over `data`, valid in the enclosing block. */
#define HOST(data, dtype, count)                                                                   \
  (&(DLTensor){(void *)(data), {kDLCPU, 0}, 1, dtype, (int64_t[]){(int64_t)(count)}, NULL, 0})

/* On the variant's device; released when the case ends. */
galop_stream_t *open_stream(void);
galop_resource_t *open_plain_resource(void);

galop_resource_t *open_pool_over(galop_resource_t *upstream, uint64_t max_bytes);

/* Maps pages, or takes segments if the variant has that word. */
galop_resource_t *open_pool_of_kind(uint64_t max_bytes);

#define MIB ((size_t)1 << 20)
char *take(galop_resource_t *resource, size_t bytes, galop_stream_t *stream);
galop_memory_stats_t stats_of(galop_resource_t *resource);

/* On the CPU, for one rank. */
galop_symmetric_heap_t *open_symmetric_heap(void);
/* Gives the heap's figures from in between. */
galop_memory_stats_t allocate_and_drop(galop_symmetric_heap_t *heap, size_t bytes,
                                       galop_stream_t *stream);

/* Waits for `stream`, and checks that every byte at `memory` is `byte`. */
void assert_filled(const void *memory, uint8_t byte, size_t bytes, galop_stream_t *stream);

/* Holds up later work on a GPU stream until `*open` is true. */
void close_gate(galop_stream_t *stream, _Atomic bool *open);

/* The same for a tenth of a second. */
void delay_stream(galop_stream_t *stream);

/* Skips the case if this build or host has none. */
void need_nccl(void);

/* Lets this process share a GPU under NCCL with processes of other names, over loopback. */
void act_as_nccl_host(const char *name);

/* Sessions in the variant's mode and on its device. Under MPI there is one for a case, which starts
 * again as a job of that many ranks. */
galop_session_t *open_session(int workers, int groups, double timeout);

/* Queues a function of probe.so, or with builtin() a built-in one. */
#define ARGS(...) (galop_value_t[]){__VA_ARGS__}, COUNT_OF(((galop_value_t[]){__VA_ARGS__}))
#define NO_ARGS NULL, 0
galop_ref_t *probe(galop_session_t *session, const char *name, const galop_value_t *args,
                   size_t count);
galop_ref_t *builtin(galop_session_t *session, const char *name, const galop_value_t *args,
                     size_t count);

/* The same for the module at `path`. */
galop_ref_t *call_module(galop_session_t *session, const char *path, const char *name,
                         const galop_value_t *args, size_t count);

/* Queues a built-in function that only one worker runs. */
void call_on(galop_session_t *session, int worker, const char *name, const galop_value_t *args,
             size_t count);

/* Releases a handle when the case ends, and returns it. The calls above do so with theirs. */
void *until_the_end(void *handle);

/* For releasing some of those sooner. */
size_t handles_held(void);
void release_held_since(size_t mark);

galop_value_t shape_of(const int64_t *dims, size_t count);
#define SHAPE(...) shape_of((int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})))

/* A float32 tensor whose element i on worker w is 10 w + i. */
galop_ref_t *ramp(galop_session_t *session, int64_t count);

void assert_text_on(galop_session_t *session, galop_ref_t *ref, int worker, const char *expected);

int64_t int_on(galop_session_t *session, galop_ref_t *ref, int worker);

void check_floats(galop_session_t *session, galop_ref_t *ref, int worker, const float *expected,
                  size_t count);
#define assert_floats(session, ref, worker, ...)                                                   \
  check_floats(session, ref, worker, (float[]){__VA_ARGS__}, COUNT_OF(((float[]){__VA_ARGS__})))

#endif
