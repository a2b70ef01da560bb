/* Each allocation and system call fails in turn, while files are read and written. */
#include "sweep.h"

#include <galop/trace.h>

#include <json-c/json.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ROWS = 4, COLUMNS = 512, COUNT = ROWS * COLUMNS, SHARDS = 6 };
#define TENSOR_JSON "{\"dtype\":\"I32\",\"shape\":[4,512],\"data_offsets\":[0,8192]}"

static int32_t numbers[COUNT];
static const DLTensor matrix = {.data = numbers,
                                .device = {kDLCPU, 0},
                                .ndim = 2,
                                .dtype = {kDLInt, 32, 1},
                                .shape = (int64_t[]){ROWS, COLUMNS}};
static const char *checkpoint;
static size_t tensor_count = 1;

static void prepare(void) {
  enter_scratch_folder();
  for (int i = 0; i < COUNT; i++)
    numbers[i] = i;
}

static void write_safetensors(const char *path, const char *header) {
  static char contents[sizeof numbers + 1024];
  uint64_t length = strlen(header);
  char *end = mempcpy(mempcpy(mempcpy(contents, &length, sizeof length), header, length), numbers,
                      sizeof numbers);
  write_file(path, contents, (size_t)(end - contents));
}

static galop_status_t read_columns(galop_weights_t *weights, const char *name, int64_t columns) {
  galop_tensor_t *tensor;
  TRY_HOLD(galop_weights_read(weights, name, &(galop_slice_t){1, 0, columns}, NULL, NULL, &tensor),
           tensor);
  for (int64_t i = 0; i < ROWS * columns; i++)
    EXPECT(((int32_t *)tensor->dl.data)[i] == i / columns * COLUMNS + i % columns);
  return GALOP_OK;
}

static galop_status_t read_checkpoint(void) {
  galop_weights_t *weights;
  TRY_HOLD(galop_weights_open(checkpoint, &weights), weights);
  const galop_weight_info_t *last = galop_weights_at(weights, tensor_count - 1);
  EXPECT(last && !galop_weights_at(weights, tensor_count));
  GALOP_TRY(read_columns(weights, last->name, COLUMNS)); /* each is read in another way */
  GALOP_TRY(read_columns(weights, last->name, COLUMNS / 2));
  return read_columns(weights, last->name, 2);
}

TEST(an_npy_file) {
  prepare();
  assert_ok(galop_npy_write(checkpoint = "x.npy", &matrix));
  sweep(read_checkpoint);
}

TEST_ON(a_folder_of_shards_with_an_index, "heavy") {
  prepare();
  char index[1024] = "{\"weight_map\":{", name[64], header[256];
  for (int shard = 0; shard < SHARDS; shard++) {
    snprintf(name, sizeof name, "%d.safetensors", shard);
    snprintf(header, sizeof header, "{\"w%d\":" TENSOR_JSON "}", shard);
    write_safetensors(name, header);
    snprintf(index + strlen(index), sizeof index - strlen(index), "\"w%d\":\"%s\"%s", shard, name,
             shard == SHARDS - 1 ? "}}" : ",");
  }
  write_file("model.safetensors.index.json", index, strlen(index));
  checkpoint = ".";
  tensor_count = SHARDS;
  sweep(read_checkpoint);
}

TEST(a_folder_with_weights_under_another_name) {
  prepare();
  write_safetensors("model.bin", "{\"w\":" TENSOR_JSON "}");
  checkpoint = ".";
  sweep(read_checkpoint);
}

TEST(a_tensor_cache) {
  static const char index[] =
      "{\"records\":[{\"dataPath\":\"0.bin\",\"format\":\"raw-shard\",\"nbytes\":8192,\"records\":"
      "[{\"name\":\"w\",\"shape\":[4,512],\"dtype\":\"int32\",\"format\":\"raw\",\"nbytes\":8192,"
      "\"byteOffset\":0}]}]}";
  prepare();
  write_file("0.bin", numbers, sizeof numbers);
  write_file(checkpoint = "tensor-cache.json", index, strlen(index));
  sweep(read_checkpoint);
}

static galop_status_t write_through_link(void) {
  struct stat link, file;
  galop_status_t status = galop_npy_write("link.npy", &matrix);
  faults_spare_thread = true;
  EXPECT(lstat("link.npy", &link) == 0 && S_ISLNK(link.st_mode));
  EXPECT(stat("x.npy", &file) == 0 && (file.st_mode & 0777) == 0600);
  EXPECT(file.st_size > (off_t)sizeof numbers);
  faults_spare_thread = false;
  return status;
}

TEST(writing_over_a_private_file_through_a_link) {
  prepare();
  assert_ok(galop_npy_write("x.npy", &matrix));
  assert_true(chmod("x.npy", 0600) == 0 && symlink("x.npy", "link.npy") == 0);
  sweep(write_through_link);
}

static galop_status_t call_pid(galop_module_t *module) {
  galop_function_t *function;
  galop_value_t names, pid;
  TRY_HOLD(galop_module_names(module, &names), names.as.object);
  TRY_HOLD(galop_module_function(module, "pid", &function), function);
  GALOP_TRY(galop_function_register("faults.pid", function));
  TRY_HOLD(galop_function_lookup("faults.pid", &function), function);
  GALOP_TRY(galop_function_call(function, NO_ARGS, &pid));
  EXPECT(pid.as.integer == getpid());
  return GALOP_OK;
}

static galop_status_t load_library(void) {
  galop_module_t *module;
  TRY_HOLD(galop_module_load(TEST_FOLDER "/probe.so", &module), module);
  return call_pid(module);
}

TEST(a_library) {
  sweep(load_library);
}

static galop_status_t look_for_plug_in(void) {
  galop_module_t *module;
  galop_status_t status = galop_plugin_load("absent", &module);
  return status == GALOP_ERR_UNAVAILABLE && message_has("galop-absent.so is not in") &&
                 !(fault_plan->armed && fault_plan->fired && !fault_plan->is_allocation)
             ? GALOP_OK
             : status;
}

TEST(looking_for_a_plug_in) {
  sweep(look_for_plug_in);
}

static galop_status_t save_and_load_cuda_module(void) {
  static const char ptx[] = ".version 8.0\n.target sm_80\n.address_size 64\n"
                            ".visible .entry scale(.param .u64 x, .param .f32 factor) { ret; }\n";
  galop_module_t *module;
  galop_value_t before, after;
  galop_bytes_t first, second;
  galop_function_t *function;
  TRY_HOLD(galop_cuda_module_create(ptx, strlen(ptx), &module), module);
  GALOP_TRY(galop_cuda_module_declare(module, "scale", "handle, float32", "blockIdx.x"));
  TRY_HOLD(galop_cuda_module_serialize(module, &before), before.as.object);
  GALOP_TRY(galop_unpack(&before, 1, "y", &first));
  TRY_HOLD(galop_cuda_module_deserialize(first.data, first.size, &module), module);
  GALOP_TRY(galop_cuda_module_save(module, "scale.ptx"));
  TRY_HOLD(galop_module_load("scale.ptx", &module), module);
  TRY_HOLD(galop_module_function(module, "scale", &function), function);
  TRY_HOLD(galop_cuda_module_serialize(module, &after), after.as.object);
  GALOP_TRY(galop_unpack(&after, 1, "y", &second));
  EXPECT(first.size == second.size && memcmp(first.data, second.data, first.size) == 0);
  return GALOP_OK;
}

TEST(a_cuda_module_from_bytes_to_files_and_back) {
  prepare();
  sweep(save_and_load_cuda_module);
}

static galop_status_t list_kernels(void) {
  galop_module_t *module;
  galop_value_t names;
  TRY_HOLD(galop_module_load(checkpoint, &module), module);
  TRY_HOLD(galop_module_names(module, &names), names.as.object);
  EXPECT(((galop_array_t *)names.as.pointer)->size > 0);
  return GALOP_OK;
}

TEST_ON(a_cuda_binary, "cubin fatbin") {
  static char path[PATH_MAX];
  snprintf(path, sizeof path, SOURCE_FOLDER "/fuzz/seeds/module_image/%s", test_variant());
  checkpoint = path;
  sweep(list_kernels);
}

/* The file outgrows the first buffer of its stream. */
static galop_status_t trace_own_thread(void) {
  enum { BARRIERS = 100 };
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm;
  faults_spare_thread = true;
  TRY_HOLD(galop_bootstrap_create_threads(1, 0, &bootstrap), bootstrap);
  TRY_HOLD(galop_comm_create(bootstrap, NULL, &comm), comm);
  faults_spare_thread = false;
  GALOP_TRY(galop_trace_begin(NULL));
  for (int i = 0; i < BARRIERS; i++)
    GALOP_TRY(galop_comm_barrier(comm));
  GALOP_TRY(galop_trace_end(NULL, "trace.json"));
  faults_spare_thread = true;
  json_object *trace = json_object_from_file("trace.json");
  json_object *events = json_object_object_get(trace, "traceEvents");
  size_t barriers = 0;
  for (size_t i = 0; events && i < json_object_array_length(events); i++) {
    json_object *event = json_object_array_get_idx(events, i);
    const char *name = json_object_get_string(json_object_object_get(event, "name"));
    barriers += name && strstr(name, "barrier");
  }
  EXPECT(barriers == BARRIERS);
  json_object_put(trace);
  faults_spare_thread = false;
  return GALOP_OK;
}

TEST_ON(a_trace, "heavy") {
  prepare();
  sweep(trace_own_thread);
}
