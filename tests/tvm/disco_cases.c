/* Disco's worker functions, called by their names. */
#include "cases.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>

#define FLOAT32 galop_dtype(GALOP_FLOAT32)
#define IN_GROUP galop_bool(true)
#define IN_WORLD galop_bool(false)

static galop_value_t of(galop_ref_t *ref) {
  return galop_object(ref);
}

TEST_ON(workers_know_themselves, MODES) {
  galop_session_t *session = open_session(4, 2, 0);
  galop_value_t value;
  const galop_shape_t *id;
  assert_ok(galop_session_get(session, DISCO(session, "worker_id", NO_ARGS), 3, &value));
  assert_ok(galop_unpack(&value, 1, "h", &id));
  assert_true(id->ndim == 1 && id->dims[0] == 3);
  galop_value_clear(&value);
  assert_int_equal(int_on(session, DISCO(session, "worker_rank", NO_ARGS), 3), 3);
  assert_int_equal(int_on(session, DISCO(session, "world_size", NO_ARGS), 3), 4);
  assert_ok(galop_session_get(session, DISCO(session, "device", NO_ARGS), 3, &value));
  assert_true(value.type == GALOP_TYPE_DEVICE && value.as.device.device_type == kDLCPU);

  int64_t core = sched_getcpu();
  DISCO(session, "bind_worker_to_cpu_core", ARGS(SHAPE(core, core, core, core)));
  assert_int_equal(int_on(session, probe(session, "core", NO_ARGS), 3), core);
  DISCO(session, "no_such_thing", NO_ARGS);
  assert_session_fails(session, GALOP_ERR_NOT_FOUND, "neither Galop nor TVM has a function");
}

static galop_ref_t *empty(galop_session_t *session, int64_t count, bool roots_only) {
  return DISCO(session, "empty",
               ARGS(SHAPE(count), FLOAT32, galop_none(), galop_bool(roots_only), IN_GROUP));
}

TEST(arguments_may_have_any_form_that_tvm_takes) {
  galop_session_t *session = open_session(2, 1, 0);
  galop_value_t two = of(builtin(session, "identity", ARGS(galop_int(1), galop_int(2))));
  galop_value_t name = galop_string("float32"), x = of(ramp(session, 2));
  galop_value_t storage = of(DISCO(session, "cuda_ipc.alloc_storage", ARGS(two, name)));
  galop_ref_t *tensors[] = {
      DISCO(session, "empty", ARGS(two, name, galop_none(), galop_int(0), galop_int(1))),
      DISCO(session, "nvshmem.empty", ARGS(SHAPE(2), name, galop_none())),
      builtin(session, "vm.builtin.alloc_tensor", ARGS(storage, galop_int(0), two, name))};
  for (size_t i = 0; i < COUNT_OF(tensors); i++) {
    DISCO(session, "allreduce", ARGS(x, SHAPE(GALOP_SUM), IN_WORLD, of(tensors[i])));
    assert_floats(session, tensors[i], 1, 10, 12);
  }
  DISCO(session, "empty", ARGS(two, galop_string("real")));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "unknown dtype 'real'");
}

static void assert_none(galop_session_t *session, galop_ref_t *ref) {
  galop_value_t value;
  assert_ok(galop_session_get(session, ref, 1, &value));
  assert_int_equal(value.type, GALOP_TYPE_NONE);
}

TEST_ON(any_global_is_found_and_an_optional_one_may_be_absent, MODES) {
  galop_session_t *session = open_session(2, 1, 0);
  galop_value_t model = of(DISCO(session, "load_vm_module", ARGS(galop_string("misc.so"))));
  galop_value_t absent = galop_string("no.such_function"), yes = galop_bool(true);
  assert_none(session, builtin(session, "get_function", ARGS(galop_none(), absent, yes)));
  assert_none(session, builtin(session, "get_function", ARGS(model, absent, yes)));
  assert_none(session, builtin(session, "ffi.ModuleGetFunction", ARGS(model, absent, yes)));
  /* This one is TVM's own, and takes only an ffi.Module. */
  assert_text_on(session, builtin(session, "ffi.ModuleGetKind", ARGS(model)), 1,
                 "relax.VirtualMachine");

  galop_ref_t *twice =
      builtin(session, "ffi.ModuleGetFunction", ARGS(model, galop_string("twice"), yes));
  galop_ref_t *result;
  assert_ok(
      galop_session_call(session, twice, (galop_value_t[]){of(ramp(session, 4))}, 1, &result));
  assert_floats(session, until_the_end(result), 1, 20, 22, 24, 26);
}

static void only_on(galop_session_t *session, int worker, const char *name, galop_ref_t *tensor,
                    int peer) {
  char whole[64];
  snprintf(whole, sizeof whole, "runtime.disco.%s", name);
  call_on(session, worker, whole, (galop_value_t[]){of(tensor), galop_int(peer)}, peer < 0 ? 1 : 2);
}

TEST_ON(collectives_and_transfers, MODES) {
  galop_session_t *session = open_session(4, 2, 0);
  galop_ref_t *x = ramp(session, 2), *y = empty(session, 2, false), *all = empty(session, 4, true);
  DISCO(session, "allreduce", ARGS(of(x), SHAPE(GALOP_MAX), IN_WORLD, of(y)));
  assert_floats(session, y, 0, 30, 31);
  DISCO(session, "nccl.allreduce", ARGS(of(x), galop_int(GALOP_SUM), IN_GROUP, of(y)));
  assert_floats(session, y, 2, 50, 52);
  DISCO(session, "broadcast_from_worker0", ARGS(of(x), IN_GROUP, of(y)));
  assert_floats(session, y, 3, 20, 21);
  DISCO(session, "gather_to_worker0", ARGS(of(x), IN_GROUP, of(all)));
  assert_floats(session, all, 2, 20, 21, 30, 31);
  DISCO(session, "scatter_from_worker0", ARGS(of(all), IN_GROUP, of(y)));
  DISCO(session, "nccl.sync_worker", NO_ARGS);
  assert_floats(session, y, 3, 30, 31);

  only_on(session, 1, "send_to_next_group", x, -1);
  only_on(session, 3, "recv_from_prev_group", y, -1);
  assert_floats(session, y, 3, 10, 11);
  only_on(session, 0, "send_to_worker", x, 3);
  only_on(session, 3, "recv_from_worker0", y, -1);
  assert_floats(session, y, 3, 0, 1);
  only_on(session, 2, "send_to_worker", x, 1);
  only_on(session, 1, "recv_from_worker", y, 2);
  assert_floats(session, y, 1, 20, 21);
}

TEST_ON(ipc_and_nvshmem_memory_is_symmetric, "thread gpu-thread") {
  galop_session_t *session = open_session(2, 1, 0);
  galop_ref_t *storage = DISCO(session, "cuda_ipc.alloc_storage", ARGS(SHAPE(64), FLOAT32));
  galop_ref_t *tensors[] = {builtin(session, "vm.builtin.alloc_tensor",
                                    ARGS(of(storage), galop_int(0), SHAPE(2), FLOAT32)),
                            DISCO(session, "nvshmem.empty", ARGS(SHAPE(2), FLOAT32, galop_none()))};
  for (size_t i = 0; i < COUNT_OF(tensors); i++) {
    galop_value_t mine;
    galop_symmetric_t *buffer;
    float peers[2];
    galop_stream_t *stream = open_stream();
    DISCO(session, "cuda_ipc.custom_allreduce",
          ARGS(of(ramp(session, 2)), galop_int(1), of(tensors[i])));
    assert_ok(
        galop_session_write(session, tensors[i], 1, HOST(((float[]){7, 8}), GALOP_FLOAT32, 2)));
    DISCO(session, "nvshmem.barrier_all_on_current_stream", NO_ARGS);
    DISCO(session, "nvshmem.barrier_all_on_stream", ARGS(galop_int(0)));
    assert_floats(session, tensors[i], 0, 10, 12);
    assert_ok(galop_session_get(session, tensors[i], 0, &mine));
    assert_ok(galop_symmetric_find(((galop_tensor_t *)mine.as.pointer)->dl.data, &buffer));
    assert_ok(galop_copy(peers, buffer->data[1], sizeof peers, stream));
    assert_ok(galop_stream_sync(stream, 0));
    assert_true(peers[0] == 7 && peers[1] == 8);
    release_all(buffer, mine.as.object);
  }
  DISCO(session, "cuda_ipc.cuda_ipc_memory_allocator_clear", NO_ARGS);
  assert_floats(session, tensors[0], 1, 7, 8);
}

TEST_ON(nvshmem_memory_comes_from_nvshmem_once_it_is_started, "gpu-process gpu-process-live") {
  galop_module_t *plugin;
  if (galop_plugin_load("nvshmem", &plugin) != GALOP_OK)
    skip_because(galop_error_message());
  galop_release(plugin);
  galop_session_t *session = open_session(2, 1, 30);
  galop_value_t id = of(DISCO(session, "nvshmem.init_nvshmem_uid", NO_ARGS));
  DISCO(session, "nvshmem.init_nvshmem", ARGS(id, galop_int(2), galop_int(0)));
  galop_ref_t *x = DISCO(session, "nvshmem.empty", ARGS(SHAPE(2), FLOAT32, galop_none()));
  galop_ref_t *scope =
      call_module(session, TEST_FOLDER "/symmetric_probe.so", "exchange", ARGS(of(x)));
  DISCO(session, "nvshmem.barrier_all_on_current_stream", NO_ARGS);
  DISCO(session, "nvshmem.barrier_all_on_stream", ARGS(galop_int(0)));
  assert_text_on(session, scope, 1, "nvshmem");
  bool outlives = strstr(test_variant(), "live");
  if (!outlives)
    assert_ok(galop_session_set(session, x, GALOP_ALL_WORKERS, galop_none()));
  DISCO(session, "nvshmem.finalize_nvshmem", NO_ARGS);
  if (outlives) {
    assert_ok(galop_session_write(session, x, 1, HOST(((float[]){3, 4}), GALOP_FLOAT32, 2)));
    assert_floats(session, x, 1, 3, 4);
  }
  assert_ok(galop_session_close(session));
}

TEST(ipc_and_nvshmem_refuse_what_they_cannot_do) {
  galop_session_t *session = open_session(2, 2, 0);
  galop_value_t x = of(ramp(session, 2)),
                id = of(DISCO(session, "nvshmem.init_nvshmem_uid", NO_ARGS));
  DISCO(session, "cuda_ipc.custom_allreduce", ARGS(x, galop_int(4), x));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "no strategy 4");
  DISCO(session, "cuda_ipc.custom_allreduce", ARGS(x, galop_int(1), x));
  assert_session_fails(session, GALOP_ERR_STATE, "with several groups");
  DISCO(session, "nvshmem.empty", ARGS(SHAPE(2), FLOAT32, galop_device((DLDevice){kDLCUDA, 0})));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "the worker's own device");
  DISCO(session, "nvshmem.init_nvshmem", ARGS(id, galop_int(4), galop_int(2)));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "2 workers, not 4 from 2");
  DISCO(session, "nvshmem.init_nvshmem_wrapper",
        ARGS(galop_string("{\"uid\": [], \"npes\": 3, \"pe_start\": 0}")));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "2 workers, not 3 from 0");
  DISCO(session, "nvshmem.init_nvshmem_wrapper", ARGS(galop_string("{}")));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "npes");
}

static galop_value_t loader(galop_session_t *session, const char *path, const char *shard_info) {
  galop_ref_t *model = DISCO(session, "load_vm_module", ARGS(galop_string("misc.so")));
  return of(DISCO(session, "ShardLoader",
                  ARGS(galop_string(path), galop_string(""), galop_string(shard_info), of(model))));
}

TEST_ON(weights_are_sharded_by_the_models_steps, MODES) {
  galop_session_t *session = open_session(2, 1, 0);
  galop_value_t cache = loader(session, "cache/tensor-cache.json", "");
  assert_floats(session, DISCO(session, "ShardLoaderLoad", ARGS(cache, SHAPE(0))), 1, 1.5F, -2);
  galop_ref_t *column = DISCO(session, "ShardLoaderLoad", ARGS(cache, SHAPE(1)));
  assert_floats(session, column, 0, 0, 6, 12, 18);
  assert_floats(session, column, 1, 3, 9, 15, 21);

  galop_ref_t *all = DISCO(session, "ShardLoaderLoadAll", ARGS(cache));
  assert_floats(session, item(session, all, 0), 1, 3, 9, 15, 21);
  assert_floats(session, item(session, all, 1), 1, 1.5F, -2);
  galop_ref_t *whole = DISCO(session, "ShardLoaderLoadParamOnWorker0", ARGS(cache, galop_int(0)));
  assert_floats(session, whole, 0, 0, 1, 2, 3, 4, 5, 6, 7);
  DISCO(session, "broadcast_from_worker0", ARGS(of(whole), IN_WORLD, of(whole)));
  assert_floats(session, whole, 1, 0, 1, 2, 3, 4, 5, 6, 7);

  /* Given shard_info comes before the model's, and a step may be one of TVM's globals. */
  cache = loader(session, "cache",
                 "{\"param_0\": [[\"runtime.TVMTensorCopyFromTo\", [[2, 4], \"float32\"]]]}");
  assert_floats(session, DISCO(session, "ShardLoaderLoad", ARGS(cache, SHAPE(1))), 1, 4, 5, 6, 7);
}

TEST_ON(presharded_weights_go_to_their_workers, MODES) {
  galop_session_t *session = open_session(2, 1, 0);
  galop_value_t in_order = loader(session, "presharded", ""),
                interleaved = loader(session, "interleaved", "");
  galop_ref_t *second = DISCO(session, "ShardLoaderLoadPresharded", ARGS(in_order, SHAPE(1)));
  assert_floats(session, second, 0, 1);
  assert_floats(session, second, 1, 11);
  galop_ref_t *all = DISCO(session, "ShardLoaderLoadAllPresharded", ARGS(interleaved));
  assert_floats(session, item(session, all, 0), 1, 10);
  assert_floats(session, item(session, all, 1), 0, 1);

  DISCO(session, "ShardLoaderLoadPresharded", ARGS(interleaved, SHAPE(1)));
  assert_session_fails(session, GALOP_ERR_ARGUMENT,
                       "'param_0_shard-2-of-2' stands where a name that ends in _shard-1-of-2");
  DISCO(session, "ShardLoaderLoadPresharded", ARGS(in_order, SHAPE(2)));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "no tensor 2 among 2");
}

TEST(the_loader_says_what_is_wrong) {
  static const struct {
    const char *steps, *message;
    galop_status_t status;
  } faults[] = {
      {"[", "shard_info is bad JSON", GALOP_ERR_FORMAT},
      {"3", "'param_0': the steps must be a list", GALOP_ERR_FORMAT},
      {"[[]]", "a step must be", GALOP_ERR_FORMAT},
      {"[[\"times\", [4, \"float32\"]]]", "a step must be", GALOP_ERR_FORMAT},
      {"[[\"times\", [[3, 2], \"float32\"], 1.5]]", "a step must be", GALOP_ERR_FORMAT},
      {"[[\"times\", [[3, 2], \"real\"], 1]]", "real", GALOP_ERR_ARGUMENT},
      {"[[\"halve\", [[3, 2], \"float32\"]]]", "function 'halve'", GALOP_ERR_NOT_FOUND},
      {"[[\"times\", [[4, 2], \"float32\"], 1]]", "each of 3 workers, not 4", GALOP_ERR_ARGUMENT},
      {"[[\"times\", [[3, -2], \"float32\"], 1]]", "negative", GALOP_ERR_ARGUMENT},
      {"[[\"times\", [[3, 2], \"float32\"], 1]]",
       "worker 0: runtime.disco.ShardLoaderLoadAll: "
       "cannot shard 'param_0'",
       GALOP_ERR_ARGUMENT},
  };
  galop_session_t *session = open_session(3, 1, 0);
  for (size_t i = 0; i < COUNT_OF(faults); i++) {
    char text[128];
    snprintf(text, sizeof text, "{\"param_0\": %s}", faults[i].steps);
    DISCO(session, "ShardLoaderLoadAll", ARGS(loader(session, "cache", text)));
    assert_session_fails(session, faults[i].status, faults[i].message);
  }
  galop_value_t presharded = loader(session, "presharded", "");
  DISCO(session, "ShardLoaderLoadAllPresharded", ARGS(presharded));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "4 tensors is not presharded for 3 workers");
  DISCO(session, "ShardLoaderLoadAll", ARGS(presharded));
  assert_session_fails(session, GALOP_ERR_NOT_FOUND, "param_0");
  DISCO(session, "ShardLoaderLoad", ARGS(presharded, SHAPE(-1)));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "no tensor -1 among 4");
  DISCO(session, "ShardLoaderLoad", ARGS(galop_int(1), SHAPE(0)));
  assert_session_fails(session, GALOP_ERR_ARGUMENT, "expected shard loader");
}
