/* Disco's ShardLoader: the tensors of a tensor cache, split among the workers. */
#include "disco.h"
#include "globals.h"
#include "json_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One call of `function(in, numbers..., out)`. */
typedef struct step {
  galop_function_t *function;
  galop_value_t *args;
  int32_t count;
  DLDataType dtype; /* this and the shape are those of `out` */
  int ndim;
  int64_t shape[GALOP_MAX_DIMS];
} step_t;

typedef struct record {
  const galop_weight_info_t *info;
  step_t *steps;
  size_t step_count;
} record_t;

typedef struct loader {
  galop_object_t header;
  galop_weights_t *weights;
  record_t *records; /* in the cache's own order */
  size_t count;
} loader_t;

static void destroy_loader(void *self) {
  loader_t *loader = self;
  for (size_t i = 0; i < loader->count; i++) {
    record_t *record = &loader->records[i];
    for (size_t j = 0; j < record->step_count; j++) {
      galop_release(record->steps[j].function);
      free(record->steps[j].args);
    }
    free(record->steps);
  }
  free(loader->records);
  galop_release(loader->weights);
}

static const galop_class_t loader_class = {"shard loader", destroy_loader};

static bool read_integers(json_object *list, size_t first, galop_value_t *out) {
  for (size_t i = first; i < length_of(list); i++) {
    json_object *item = item_of(list, i, json_type_int);
    int64_t number = json_object_get_int64(item);
    if (!item || number == INT64_MIN || number == INT64_MAX) /* json-c clamps to these */
      return false;
    *out++ = galop_int(number);
  }
  return true;
}

static galop_status_t read_step(json_object *json, galop_value_t module, step_t *step) {
  json_object *result = item_of(json, 1, json_type_array);
  json_object *shape = item_of(result, 0, json_type_array);
  const char *name = json_object_get_string(item_of(json, 0, json_type_string));
  const char *dtype = json_object_get_string(item_of(result, 1, json_type_string));
  galop_value_t dims[GALOP_MAX_DIMS] = {0};
  step->count = (int32_t)length_of(json);
  if (!(step->args = calloc((size_t)step->count + 2, sizeof *step->args)))
    return FAIL_MEMORY();
  if (!name || !shape || !dtype || length_of(result) != 2 || length_of(shape) > GALOP_MAX_DIMS ||
      !read_integers(shape, 0, dims) || !read_integers(json, 2, step->args + 1))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "a step must be [function, [shape, dtype], integers...]");
  step->ndim = (int)length_of(shape);
  for (int axis = 0; axis < step->ndim; axis++)
    step->shape[axis] = dims[axis].as.integer;
  GALOP_TRY(galop_dtype_parse(dtype, &step->dtype));
  return module_function_or_global(module, name, &step->function);
}

static galop_status_t read_steps(json_object *steps, galop_value_t module, record_t *record) {
  if (!json_object_is_type(steps, json_type_array))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "the steps must be a list");
  if (!(record->steps = calloc(length_of(steps) + 1, sizeof *record->steps)))
    return FAIL_MEMORY();
  while (record->step_count < length_of(steps)) {
    size_t i = record->step_count++;
    GALOP_TRY(read_step(json_object_array_get_idx(steps, i), module, &record->steps[i]));
  }
  return GALOP_OK;
}

static galop_status_t read_shard_info(loader_t *loader, const char *text, galop_value_t module) {
  static const char byte_order_mark[] = "\xEF\xBB\xBF";
  enum json_tokener_error error;
  text += strstr(text, byte_order_mark) == text ? strlen(byte_order_mark) : 0;
  json_object *json = json_tokener_parse_verbose(text, &error);
  if (error)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "shard_info is bad JSON: %s",
                      json_tokener_error_desc(error));
  galop_status_t status = json_object_is_type(json, json_type_object)
                              ? GALOP_OK
                              : GALOP_FAIL(GALOP_ERR_FORMAT, "shard_info must map names to steps");
  for (size_t i = 0; i < loader->count && status == GALOP_OK; i++) {
    record_t *record = &loader->records[i];
    json_object *steps = json_object_object_get(json, record->info->name);
    if (steps && (status = read_steps(steps, module, record)) != GALOP_OK)
      galop_error_set("shard_info of '%s': %s", record->info->name, galop_error_message());
  }
  json_object_put(json);
  return status;
}

static galop_status_t ask_for_shard_info(loader_t *loader, galop_value_t module) {
  galop_function_t *function;
  galop_value_t info;
  const char *text;
  GALOP_TRY(module_function(module, "get_shard_info", &function));
  if (!function)
    return GALOP_OK;
  galop_status_t status = galop_function_call(function, NULL, 0, &info);
  if (status == GALOP_OK && galop_unpack(&info, 1, "s", &text) != GALOP_OK)
    status = GALOP_FAIL(GALOP_ERR_FORMAT, "get_shard_info must give a string");
  if (status == GALOP_OK)
    status = read_shard_info(loader, text, module);
  galop_value_clear(&info);
  galop_release(function);
  return status;
}

static galop_status_t list_records(loader_t *loader) {
  size_t count = 0;
  while (galop_weights_at(loader->weights, count))
    count++;
  if (!(loader->records = calloc(count + 1, sizeof *loader->records)))
    return FAIL_MEMORY();
  loader->count = count;
  for (size_t i = 0; i < count; i++) {
    const galop_weight_info_t *info = galop_weights_at(loader->weights, i);
    loader->records[info->position].info = info;
  }
  return GALOP_OK;
}

/* Disco takes the index's text too. Galop reads the file, to check the data against it. */
FUNCTION(disco_loader_create) {
  const char *path, *unused_text, *shard_info = "";
  const galop_value_t *module = NULL;
  loader_t *loader;
  GALOP_TRY(galop_unpack(args, count, "s|ssv", &path, &unused_text, &shard_info, &module));
  GALOP_TRY(galop_object_create(&loader_class, sizeof *loader, (void **)&loader));
  *result = galop_object(loader); /* dropped by the caller after a failure */
  GALOP_TRY(galop_weights_open(path, &loader->weights));
  GALOP_TRY(list_records(loader));
  if (*shard_info)
    return read_shard_info(loader, shard_info, module ? *module : galop_none());
  return module ? ask_for_shard_info(loader, *module) : GALOP_OK;
}

/* One load, of the tensor `index`. */
typedef struct request {
  const loader_t *loader;
  const galop_worker_t *worker;
  int64_t index;
} request_t;

typedef galop_status_t fetch_t(const request_t *request, galop_value_t *out);

static galop_status_t read_whole(const request_t *request, const record_t *record,
                                 galop_value_t *out) {
  galop_tensor_t *tensor;
  GALOP_TRY(galop_weights_read(request->loader->weights, record->info->name, NULL,
                               request->worker->resource, request->worker->stream, &tensor));
  *out = galop_object(tensor);
  return GALOP_OK;
}

static galop_status_t make_empty(const request_t *request, DLDataType dtype, int ndim,
                                 const int64_t *shape, galop_value_t *out) {
  galop_tensor_t *tensor;
  GALOP_TRY(galop_tensor_create(dtype, ndim, shape, request->worker->resource,
                                request->worker->stream, &tensor));
  *out = galop_object(tensor);
  return GALOP_OK;
}

/* Replaces `tensor` with the step's result. */
static galop_status_t apply(const request_t *request, const step_t *step, galop_value_t *tensor) {
  galop_value_t *out = &step->args[step->count - 1], ignored;
  GALOP_TRY(make_empty(request, step->dtype, step->ndim, step->shape, out));
  step->args[0] = *tensor;
  galop_status_t status = galop_function_call(step->function, step->args, step->count, &ignored);
  galop_value_clear(&ignored);
  galop_value_clear(tensor);
  *tensor = *out;
  return status;
}

static const DLTensor *contents(galop_value_t tensor) {
  return tensor.as.pointer ? &((const galop_tensor_t *)tensor.as.pointer)->dl : NULL;
}

static galop_status_t transform_and_scatter(const request_t *request, const record_t *record,
                                            galop_value_t *whole, galop_value_t *part) {
  const galop_worker_t *worker = request->worker;
  const step_t *last = &record->steps[record->step_count - 1];
  if (last->ndim == 0 || last->shape[0] != worker->workers)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "its last step must give a part for each of %d workers, not %" PRId64,
                      worker->workers, last->ndim ? last->shape[0] : 0);
  if (worker->id == 0)
    GALOP_TRY(read_whole(request, record, whole));
  for (size_t i = 0; worker->id == 0 && i < record->step_count; i++)
    GALOP_TRY(apply(request, &record->steps[i], whole));
  GALOP_TRY(make_empty(request, last->dtype, last->ndim - 1, last->shape + 1, part));
  return galop_comm_scatter(worker->world, contents(*whole), contents(*part), NULL, 0,
                            worker->stream);
}

/* Every worker reads a tensor that has no steps, which is quicker than a broadcast. */
static galop_status_t load_record(const request_t *request, const record_t *record,
                                  galop_value_t *out) {
  galop_value_t whole = galop_none();
  if (!record->step_count)
    return read_whole(request, record, out);
  galop_status_t status = transform_and_scatter(request, record, &whole, out);
  galop_value_clear(&whole);
  if (status != GALOP_OK)
    galop_error_set("cannot shard '%s': %s", record->info->name, galop_error_message());
  return status;
}

static galop_status_t check_index(int64_t index, size_t count) {
  if (index >= 0 && (size_t)index < count)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no tensor %" PRId64 " among %zu", index, count);
}

static galop_status_t find_parameter(const request_t *request, const char *suffix,
                                     const record_t **out) {
  char name[128];
  const galop_weight_info_t *info;
  snprintf(name, sizeof name, "param_%" PRId64 "%s", request->index, suffix);
  GALOP_TRY(galop_weights_find(request->loader->weights, name, &info));
  *out = &request->loader->records[info->position];
  return GALOP_OK;
}

static galop_status_t fetch_by_position(const request_t *request, galop_value_t *out) {
  GALOP_TRY(check_index(request->index, request->loader->count));
  return load_record(request, &request->loader->records[request->index], out);
}

static galop_status_t fetch_by_name(const request_t *request, galop_value_t *out) {
  const record_t *record;
  GALOP_TRY(find_parameter(request, "", &record));
  return load_record(request, record, out);
}

static galop_status_t fetch_on_worker0(const request_t *request, galop_value_t *out) {
  const record_t *record;
  GALOP_TRY(find_parameter(request, "", &record));
  if (request->worker->id == 0)
    return read_whole(request, record, out);
  return make_empty(request, record->info->dtype, record->info->ndim, record->info->shape, out);
}

/* How the names of a worker's presharded tensors end. */
typedef struct suffix {
  char text[48];
} suffix_t;

static suffix_t own_suffix(const galop_worker_t *worker) {
  suffix_t suffix;
  snprintf(suffix.text, sizeof suffix.text, "_shard-%d-of-%d", worker->id + 1, worker->workers);
  return suffix;
}

static galop_status_t count_presharded(const request_t *request, size_t *out) {
  size_t workers = (size_t)request->worker->workers;
  if (request->loader->count % workers != 0)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "a cache of %zu tensors is not presharded for %zu workers",
                      request->loader->count, workers);
  *out = request->loader->count / workers;
  return GALOP_OK;
}

static galop_status_t fetch_presharded_by_position(const request_t *request, galop_value_t *out) {
  size_t each;
  GALOP_TRY(count_presharded(request, &each));
  GALOP_TRY(check_index(request->index, each));
  const record_t *record =
      &request->loader->records[(size_t)request->worker->id * each + (size_t)request->index];
  suffix_t suffix = own_suffix(request->worker);
  const char *ending = strrchr(record->info->name, '_');
  if (!ending || strcmp(ending, suffix.text) != 0)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "'%s' stands where a name that ends in %s should",
                      record->info->name, suffix.text);
  return read_whole(request, record, out);
}

static galop_status_t fetch_presharded_by_name(const request_t *request, galop_value_t *out) {
  const record_t *record;
  GALOP_TRY(find_parameter(request, own_suffix(request->worker).text, &record));
  return read_whole(request, record, out);
}

static galop_status_t begin_request(const galop_value_t *args, int32_t count, const char *format,
                                    request_t *request) {
  const galop_value_t *loader, *index = NULL;
  GALOP_TRY(galop_unpack(args, count, format, &loader, &index));
  GALOP_TRY(galop_object_cast(loader, &loader_class, (void **)&request->loader));
  GALOP_TRY(galop_worker_current(&request->worker));
  if (!index)
    return GALOP_OK;
  const galop_shape_t *shape = index->type == GALOP_TYPE_SHAPE ? index->as.pointer : NULL;
  if (shape ? shape->ndim != 1 : index->type != GALOP_TYPE_INT)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the index must be an int or a shape of one");
  request->index = shape ? shape->dims[0] : index->as.integer;
  return GALOP_OK;
}

static galop_status_t load_one(const galop_value_t *args, int32_t count, fetch_t *fetch,
                               galop_value_t *result) {
  request_t request;
  GALOP_TRY(begin_request(args, count, "vv", &request));
  return fetch(&request, result);
}

static galop_status_t load_many(request_t *request, size_t count, fetch_t *fetch,
                                galop_value_t *result) {
  galop_value_t *tensors = calloc(count + 1, sizeof *tensors);
  galop_status_t status = tensors ? GALOP_OK : FAIL_MEMORY();
  for (request->index = 0; status == GALOP_OK && (size_t)request->index < count; request->index++)
    status = fetch(request, &tensors[request->index]);
  if (status == GALOP_OK)
    status = galop_array_create(tensors, count, result);
  for (size_t i = 0; tensors && i < count; i++)
    galop_value_clear(&tensors[i]);
  free(tensors);
  return status;
}

FUNCTION(disco_loader_load) {
  return load_one(args, count, fetch_by_position, result);
}

FUNCTION(disco_loader_load_presharded) {
  return load_one(args, count, fetch_presharded_by_position, result);
}

FUNCTION(disco_loader_load_on_worker0) {
  return load_one(args, count, fetch_on_worker0, result);
}

FUNCTION(disco_loader_load_all) {
  request_t request;
  GALOP_TRY(begin_request(args, count, "v", &request));
  return load_many(&request, request.loader->count, fetch_by_name, result);
}

FUNCTION(disco_loader_load_all_presharded) {
  request_t request;
  size_t each;
  GALOP_TRY(begin_request(args, count, "v", &request));
  GALOP_TRY(count_presharded(&request, &each));
  return load_many(&request, each, fetch_presharded_by_name, result);
}
