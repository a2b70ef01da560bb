#include "across_hosts.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static struct test {
  char name[128];
  CMUnitTestFunction body;
} tests[512];
static size_t test_count;
static const char *variant;
char **command_line;
static _Thread_local int own_gpu;

static void *held[8192];
static size_t held_count;

void register_test(const char *name, const char *variants, CMUnitTestFunction body) {
  while (*variants && test_count < COUNT_OF(tests)) {
    int length = (int)strcspn(variants, " ");
    snprintf(tests[test_count].name, sizeof tests->name, "%s/%.*s", name, length, variants);
    tests[test_count++].body = body;
    variants += length + (variants[length] == ' ');
  }
}

const char *test_variant(void) {
  return variant;
}

int stand_in_gpus(void) {
  const char *word = strstr(variant, "standin");
  return word ? (int)strtol(word + strlen("standin"), NULL, 10) : 0;
}

DLDevice test_device(void) {
  return (DLDevice){strstr(variant, "gpu") || stand_in_gpus() ? kDLCUDA : kDLCPU, own_gpu};
}

void use_gpu_of_rank(int rank) {
  int gpus = 1;
  if (test_device().device_type == kDLCUDA)
    assert_ok(galop_device_count(kDLCUDA, &gpus));
  own_gpu = rank % gpus;
}

bool test_uses_processes(void) {
  return strstr(variant, "process") || (strstr(variant, "nccl") && !strstr(variant, "thread")) ||
         test_spans_hosts();
}

bool test_spans_hosts(void) {
  return strstr(variant, "mpi") || strstr(variant, "ucx");
}

void skip_because(const char *reason) {
  fprintf(stderr, "%s\n", reason);
  _Exit(77);
}

bool message_has(const char *fragment) {
  return strstr(galop_error_message(), fragment);
}

void fail_status(galop_status_t got, galop_status_t wanted, const char *fragment, const char *file,
                 int line) {
  fprintf(stderr, "%s:%d: wanted %s \"%s\", got %s \"%s\"\n", file, line, galop_status_name(wanted),
          fragment, galop_status_name(got), galop_error_message());
  _Exit(1);
}

void release_handles(void **handles, size_t count) {
  for (size_t i = 0; i < count; i++)
    galop_release(handles[i]);
}

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void sleep_seconds(double seconds) {
  time_t whole = (time_t)seconds;
  nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

int open_descriptors(void) {
  DIR *folder = opendir("/proc/self/fd");
  int count = 0;
  while (folder && readdir(folder))
    count++;
  if (folder)
    closedir(folder);
  return count;
}

void *until_the_end(void *handle) {
  assert_true(held_count < COUNT_OF(held));
  return held[held_count++] = handle;
}

size_t handles_held(void) {
  return held_count;
}

void release_held_since(size_t mark) {
  while (held_count > mark) {
    galop_release(held[--held_count]);
    held[held_count] = NULL; /* or the leak checker would take it for a live pointer */
  }
}

galop_stream_t *open_stream(void) {
  galop_stream_t *stream;
  assert_ok(galop_stream_create(test_device(), &stream));
  return until_the_end(stream);
}

galop_resource_t *open_plain_resource(void) {
  galop_resource_t *resource;
  assert_ok(galop_plain_resource_create(test_device(), &resource));
  return until_the_end(resource);
}

galop_resource_t *open_pool_over(galop_resource_t *upstream, uint64_t max_bytes) {
  galop_pool_options_t options = {.struct_size = sizeof options, .max_bytes = max_bytes};
  galop_resource_t *pool;
  assert_ok(galop_pool_create(upstream, &options, &pool));
  return until_the_end(pool);
}

galop_memory_stats_t stats_of(galop_resource_t *resource) {
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  assert_ok(galop_resource_stats(resource, &stats));
  return stats;
}

long size_of_run(long usual, long full) {
  return getenv("GALOP_TEST_FULL") ? full : usual;
}

galop_symmetric_heap_t *open_symmetric_heap(void) {
  galop_bootstrap_t *bootstrap;
  galop_symmetric_heap_t *heap;
  assert_ok(galop_bootstrap_create_threads(1, 30, &bootstrap));
  assert_ok(galop_symmetric_heap_create(until_the_end(bootstrap), CPU, &heap));
  return until_the_end(heap);
}

galop_memory_stats_t allocate_and_drop(galop_symmetric_heap_t *heap, size_t bytes,
                                       galop_stream_t *stream) {
  galop_symmetric_t *buffer;
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  assert_ok(galop_symmetric_alloc(heap, bytes, stream, &buffer));
  assert_ok(galop_symmetric_heap_stats(heap, &stats));
  galop_release(buffer);
  return stats;
}

galop_resource_t *open_pool_of_kind(uint64_t max_bytes) {
  galop_resource_t *upstream = open_plain_resource();
  if (strstr(test_variant(), "segments")) {
    assert_ok(galop_statistics_create(upstream, &upstream));
    until_the_end(upstream);
  }
  return open_pool_over(upstream, max_bytes);
}

char *take(galop_resource_t *resource, size_t bytes, galop_stream_t *stream) {
  void *memory;
  assert_ok(galop_alloc(resource, bytes, stream, &memory));
  return memory;
}

/* A CPU's memory is read in place, since a copy costs much under a sanitizer. */
void assert_filled(const void *memory, uint8_t byte, size_t bytes, galop_stream_t *stream) {
  bool on_cpu = galop_stream_device(stream).device_type == kDLCPU;
  uint8_t *copy = on_cpu ? NULL : calloc(bytes, 1);
  const uint8_t *host = on_cpu ? memory : copy;
  if (!on_cpu)
    assert_ok(galop_copy(copy, memory, bytes, stream));
  assert_ok(galop_stream_sync(stream, 0));
  bool filled = host && host[0] == byte && memcmp(host, host + 1, bytes - 1) == 0;
  free(copy);
  assert_ok(filled ? GALOP_OK : GALOP_FAIL(GALOP_ERR_MISMATCH, "not all bytes are %d", byte));
}

static void wait_at_gate(void *open) {
  for (double start = seconds_now(); !*(_Atomic bool *)open && seconds_now() < start + 20;)
    sleep_seconds(0.001);
}

void close_gate(galop_stream_t *stream, _Atomic bool *open) {
  assert_ok(galop_stream_call(stream, wait_at_gate, (void *)open));
}

static void nap(void *unused) {
  sleep_seconds(0.1);
}

void delay_stream(galop_stream_t *stream) {
  assert_ok(galop_stream_call(stream, nap, NULL));
}

void act_as_nccl_host(const char *name) {
  setenv("NCCL_HOSTID", name, 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
}

void need_nccl(void) {
  if (galop_comm_backend_check("nccl") != GALOP_OK &&
      (!stand_in_gpus() || message_has("this build has no NCCL")))
    skip_because(galop_error_message());
}

static void allow_nccl(galop_session_options_t *options) {
  int gpus;
  need_nccl();
  assert_ok(galop_device_count(kDLCUDA, &gpus));
  options->worker_path = gpus < options->workers ? TEST_FOLDER "/own-host-worker" : NULL;
  options->backend = strstr(variant, "strict") ? "strict"
                     : strstr(variant, "auto") ? "auto"
                                               : "nccl";
}

galop_session_t *open_session(int workers, int groups, double timeout) {
  galop_session_options_t options = {.struct_size = sizeof options,
                                     .workers = workers,
                                     .groups = groups,
                                     .mode = test_uses_processes() ? GALOP_MODE_PROCESS : 0,
                                     .device_type = test_device().device_type,
                                     .timeout = timeout};
  if (strstr(variant, "nccl"))
    allow_nccl(&options);
  if (strstr(variant, "mpi")) {
    become_rank(workers);
    options.mode = GALOP_MODE_MPI;
  }
  if (strstr(variant, "ucx"))
    invite_workers(&options);
  galop_session_t *session;
  assert_ok(galop_session_create(&options, &session));
  if (!session) /* this rank has served */
    exit(0);
  return until_the_end(session);
}

static galop_ref_t *call_in(galop_session_t *session, galop_ref_t *module, const char *name,
                            const galop_value_t *args, size_t count) {
  galop_ref_t *function, *result;
  assert_ok(galop_session_function(session, module, name, &function));
  assert_ok(galop_session_call(session, function, args, (int32_t)count, &result));
  release_all(function, module);
  return until_the_end(result);
}

galop_ref_t *call_module(galop_session_t *session, const char *path, const char *name,
                         const galop_value_t *args, size_t count) {
  galop_ref_t *module;
  assert_ok(galop_session_load(session, path, &module));
  return call_in(session, module, name, args, count);
}

galop_ref_t *probe(galop_session_t *session, const char *name, const galop_value_t *args,
                   size_t count) {
  return call_module(session, TEST_FOLDER "/probe.so", name, args, count);
}

galop_ref_t *builtin(galop_session_t *session, const char *name, const galop_value_t *args,
                     size_t count) {
  return call_in(session, NULL, name, args, count);
}

void call_on(galop_session_t *session, int worker, const char *name, const galop_value_t *args,
             size_t count) {
  galop_value_t all[8] = {
      galop_int(worker),
      galop_object(builtin(session, "get_function", ARGS(galop_none(), galop_string(name))))};
  for (size_t i = 0; i < count; i++)
    all[i + 2] = args[i];
  probe(session, "only_on", all, count + 2);
}

galop_value_t shape_of(const int64_t *dims, size_t count) {
  galop_value_t shape;
  assert_ok(galop_shape_create(dims, count, &shape));
  until_the_end(shape.as.object);
  return shape;
}

galop_ref_t *ramp(galop_session_t *session, int64_t count) {
  return probe(session, "ramp", ARGS(galop_int(count)));
}

void assert_text_on(galop_session_t *session, galop_ref_t *ref, int worker, const char *expected) {
  galop_value_t value;
  const char *text;
  assert_ok(galop_session_get(session, ref, worker, &value));
  assert_ok(galop_unpack(&value, 1, "s", &text));
  assert_string_equal(text, expected);
  galop_value_clear(&value);
}

int64_t int_on(galop_session_t *session, galop_ref_t *ref, int worker) {
  galop_value_t value;
  assert_ok(galop_session_get(session, ref, worker, &value));
  assert_int_equal(value.type, GALOP_TYPE_INT);
  return value.as.integer;
}

void check_floats(galop_session_t *session, galop_ref_t *ref, int worker, const float *expected,
                  size_t count) {
  float got[64];
  assert_true(count <= COUNT_OF(got));
  assert_ok(galop_session_read(session, ref, worker, HOST(got, GALOP_FLOAT32, count)));
  for (size_t i = 0; i < count; i++)
    if (got[i] != expected[i])
      fail_msg("element %zu on worker %d is %g, not %g", i, worker, got[i], expected[i]);
}

/* Once it is loaded, its soname finds it. Child processes find it along the library path. */
static void load_stand_in(void) {
  char text[4096];
  const char *path = getenv("LD_LIBRARY_PATH");
  snprintf(text, sizeof text, TEST_FOLDER "/stand_in%s%s", path ? ":" : "", path ? path : "");
  setenv("LD_LIBRARY_PATH", text, 1);
  snprintf(text, sizeof text, "%d", stand_in_gpus());
  setenv("STAND_IN_GPUS", text, 1);
  setenv("GALOP_NCCL", TEST_FOLDER "/stand_in/nccl.so", 1);
  unsetenv("CUDA_VISIBLE_DEVICES");
  if (!GALOP_WITH_CUDA)
    skip_because("this build has no CUDA, and so no stand-in driver");
  if (!dlopen(TEST_FOLDER "/stand_in/libcuda.so.1", RTLD_NOW | RTLD_GLOBAL) ||
      !dlopen(TEST_FOLDER "/stand_in/libnvidia-ml.so.1", RTLD_NOW))
    assert_ok(GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s", dlerror()));
}

static void need_gpu(void) {
  int gpus;
  if (galop_device_count(kDLCUDA, &gpus) != GALOP_OK)
    skip_because(galop_error_message());
}

/* A process that has opened the driver cannot pass it on by fork. */
static void need_gpu_for_children(void) {
  int status = 0;
  if (fork() == 0) {
    need_gpu();
    _exit(0);
  }
  wait(&status);
  if (status)
    exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

static int run_case(const struct test *test) {
  variant = strchr(test->name, '/') + 1;
  if (stand_in_gpus())
    load_stand_in();
  else if (test_device().device_type == kDLCUDA)
    strstr(variant, "forked") ? need_gpu_for_children() : need_gpu();
  const struct CMUnitTest only[] = {{.name = test->name, .test_func = test->body}};
  int failures = cmocka_run_group_tests(only, NULL, NULL);
  release_held_since(0);
  return failures;
}

int main(int argc, char **argv) {
  command_line = argv;
  for (size_t i = 0; i < test_count; i++) {
    if (argc < 2)
      puts(tests[i].name);
    else if (strcmp(argv[1], tests[i].name) == 0)
      return run_case(&tests[i]);
  }
  return argc >= 2;
}
