/* Worker functions for the tests of results, deadlines and replacement. */
#include "functions.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define START(...)                                                                                 \
  const galop_worker_t *w;                                                                         \
  GALOP_TRY(galop_worker_current(&w));                                                             \
  GALOP_TRY(galop_unpack(args, count, __VA_ARGS__))

static void await_file(void *path) {
  while (access(path, F_OK) != 0)
    usleep(2000);
}

/* Blocks one worker, or with -1 all, until the file exists. */
FUNCTION(block) {
  const char *path;
  int64_t worker;
  START("si", &path, &worker);
  if (worker < 0 || worker == w->id)
    await_file((void *)path);
  return GALOP_OK;
}

/* The same for the stream alone. */
FUNCTION(block_stream) {
  static _Thread_local char kept[256];
  const char *path;
  START("s", &path);
  strncpy(kept, path, sizeof kept - 1);
  return galop_stream_call(w->stream, await_file, kept);
}

/* Takes that many steps of 50 ms, each of which reports progress or meets the other workers. */
FUNCTION(plod) {
  int64_t steps;
  const char *sign;
  START("is", &steps, &sign);
  for (int64_t i = 0; i < steps; i++) {
    usleep(50000);
    if (strcmp(sign, "report") == 0)
      galop_worker_progress();
    if (strcmp(sign, "barrier") == 0)
      GALOP_TRY(galop_comm_barrier(w->world));
  }
  return GALOP_OK;
}

/* Adds the worker's number to the first byte of a CPU tensor, and gives the sum of its bytes. */
FUNCTION(sum_bytes) {
  const DLTensor *x;
  START("t", &x);
  uint8_t *bytes = galop_tensor_data(x);
  int64_t sum = 0;
  bytes[0] += w->id;
  for (size_t i = 0, size = galop_tensor_bytes(x); i < size; i++)
    sum += bytes[i];
  *result = galop_int(sum);
  return GALOP_OK;
}

/* Sets the first float of the next worker's part of a symmetric CPU tensor. */
FUNCTION(write_to_next) {
  const DLTensor *x;
  double value;
  galop_symmetric_t *buffer;
  START("tf", &x, &value);
  GALOP_TRY(galop_symmetric_find(x->data, &buffer));
  *(float *)buffer->data[(w->id + 1) % w->workers] = (float)value;
  galop_release(buffer);
  return GALOP_OK;
}

/* Fails with its second argument as details. It declines on the workers in a bit mask, and the
 * others go into a barrier; with no mask it fails on worker 1. */
FUNCTION(refuse) {
  int64_t mask;
  const galop_value_t *details;
  START("iv", &mask, &details);
  if (!((mask ? mask : 2) >> w->id & 1))
    return galop_comm_barrier(w->world);
  GALOP_TRY(galop_worker_set_details(*details));
  if (mask)
    GALOP_TRY(galop_worker_decline());
  return GALOP_FAIL(GALOP_ERR_FUNCTION, "not this one");
}

typedef struct box {
  galop_object_t header;
  int64_t number;
} box_t;

static const galop_class_t box_class = {"box", NULL};

/* A box travels as its number, with 1000 more if it is sent unasked. */
FUNCTION(pack_box) {
  box_t *box;
  GALOP_TRY(galop_object_cast(args, &box_class, (void **)&box));
  *result = galop_int(box->number + (args[1].type == GALOP_TYPE_INT ? 1000 : 0));
  return GALOP_OK;
}

FUNCTION(make_box) {
  box_t *box;
  galop_function_t *pack;
  GALOP_TRY(galop_function_create("pack_box", pack_box, NULL, NULL, &pack));
  galop_status_t status = galop_worker_set_packer(pack);
  galop_release(pack);
  GALOP_TRY(status);
  GALOP_TRY(galop_object_create(&box_class, sizeof *box, (void **)&box));
  *result = galop_object(box);
  return GALOP_OK;
}

FUNCTION(bump_box) {
  box_t *box;
  GALOP_TRY(galop_object_cast(args, &box_class, (void **)&box));
  box->number++;
  return GALOP_OK;
}

/* Sums a tensor in place over a communicator that the module looked up at its first call. */
FUNCTION(sum_as_before) {
  static _Thread_local galop_comm_t *group;
  const DLTensor *x;
  START("t", &x);
  group = group ? group : w->group;
  return galop_comm_allreduce(group, x, x, GALOP_SUM, w->stream);
}

static int refuse_every_call(const char *call, int gpu) {
  enum { ILLEGAL_ADDRESS = 700 };
  return strstr(call, "GetError") ? 0 : ILLEGAL_ADDRESS;
}

/* Launches the kernel "scale" of a CUDA module on no memory. The stand-in driver runs no kernels,
 * and is only told to act as after such a fault. */
FUNCTION(fault_on) {
  int64_t worker;
  const char *path;
  START("is", &worker, &path);
  if (w->id != worker)
    return GALOP_OK;
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void (*intercept)(int (*)(const char *, int)) = dlsym(driver, "stand_in_intercept");
  if (intercept) {
    intercept(refuse_every_call);
    return GALOP_OK;
  }
  galop_module_t *module = NULL;
  galop_kernel_t *kernel = NULL;
  galop_status_t status =
      galop_module_load(path, &module) || galop_module_kernel(module, "scale", &kernel) ||
      galop_kernel_launch(kernel, &(galop_launch_t){.struct_size = sizeof(galop_launch_t)},
                          (void *[]){&(void *){NULL}, &(float){2}, &(int){1}}, w->stream);
  *result = galop_object(kernel);
  galop_release(module);
  return status;
}

/* How many mappings of Galop's shared memory this process has. */
FUNCTION(regions) {
  char line[512];
  FILE *maps = fopen("/proc/self/maps", "re");
  *result = galop_int(0);
  while (maps && fgets(line, sizeof line, maps))
    result->as.integer += strstr(line, "memfd:galop") != NULL;
  return maps ? fclose(maps) : GALOP_FAIL(GALOP_ERR_SYSTEM, "cannot list the mappings");
}

GALOP_MODULE({"regions", regions}, {"sum_as_before", sum_as_before}, {"fault_on", fault_on},
             {"block", block}, {"write_to_next", write_to_next}, {"block_stream", block_stream},
             {"plod", plod}, {"sum_bytes", sum_bytes}, {"refuse", refuse}, {"make_box", make_box},
             {"bump_box", bump_box})
