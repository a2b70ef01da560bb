/* The parameters that a library's _metadata lists, as one worker needs them. No worker waits for
 * another: each reads its own part of those of its own stage. */
#include "globals.h"
#include "json_list.h"
#include "mlc.h"
#include "split.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REFUSE(...) GALOP_FAIL(GALOP_ERR_FORMAT, __VA_ARGS__)

/* What a shard function was found to do. The layers of a model share a few. */
typedef struct learned {
  struct learned *next;
  const char *function;
  const galop_weight_info_t *weight; /* the first that it was for */
  split_t split;
} learned_t;

typedef struct loader {
  galop_object_t header;
  const galop_worker_t *worker;
  int shards, rank;
  galop_value_t module;
  galop_weights_t *weights;
  json_object *metadata, *parameters;
  learned_t *learned;
  galop_value_t *tensors; /* None for those of other stages */
  size_t loaded;
} loader_t;

static void destroy_loader(void *self) {
  loader_t *loader = self;
  for (learned_t *next; loader->learned; loader->learned = next) {
    next = loader->learned->next;
    free(loader->learned);
  }
  for (size_t i = 0; i < loader->loaded; i++)
    galop_value_clear(&loader->tensors[i]);
  free(loader->tensors);
  json_object_put(loader->metadata);
  galop_release(loader->weights);
  galop_value_clear(&loader->module);
}

static const galop_class_t loader_class = {"MLC loader", destroy_loader};

/* Empty if there is no such string. */
static const char *text_of(json_object *object, const char *key) {
  json_object *value = json_object_object_get(object, key);
  return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
}

static int count_of(json_object *object, const char *key) {
  json_object *value = json_object_object_get(object, key);
  return value ? json_object_get_int(value) : 1;
}

static galop_status_t read_metadata(loader_t *loader) {
  galop_function_t *function;
  galop_value_t value;
  const char *text;
  GALOP_TRY(module_function(loader->module, "_metadata", &function));
  if (!function)
    return REFUSE("the library has no _metadata, so MLC-LLM did not compile it");
  galop_status_t status = galop_function_call(function, NULL, 0, &value);
  galop_release(function);
  GALOP_TRY(status);
  if (galop_unpack(&value, 1, "s", &text) == GALOP_OK)
    loader->metadata = json_tokener_parse(text);
  galop_value_clear(&value);
  loader->parameters = json_object_object_get(loader->metadata, "params");
  if (!json_object_is_type(loader->parameters, json_type_array))
    return REFUSE("the library's _metadata must give JSON with a list of \"params\"");
  int shards = count_of(loader->metadata, "tensor_parallel_shards");
  int stages = count_of(loader->metadata, "pipeline_parallel_stages");
  if (shards != loader->shards || stages != loader->worker->groups)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "the library was compiled for %d groups of %d workers, not %d of %d", stages,
                      shards, loader->worker->groups, loader->shards);
  return GALOP_OK;
}

/* Makes the output of a step, which is a call of `function(in, out)`. */
static galop_status_t create_output(const loader_t *loader, json_object *step,
                                    galop_tensor_t **out) {
  json_object *list = json_object_object_get(step, "out_shape");
  size_t ndim = length_of(list);
  int64_t shape[GALOP_MAX_DIMS];
  DLDataType dtype;
  if (ndim == 0 || ndim > GALOP_MAX_DIMS)
    return REFUSE("its \"out_shape\" must be a list of 1 to %d numbers", GALOP_MAX_DIMS);
  for (size_t i = 0; i < ndim; i++)
    shape[i] = json_object_get_int64(item_of(list, i, json_type_int));
  GALOP_TRY(galop_dtype_parse(text_of(step, "out_dtype"), &dtype));
  return galop_tensor_create(dtype, (int)ndim, shape, loader->worker->resource,
                             loader->worker->stream, out);
}

/* Replaces `tensor` with the step's output. */
static galop_status_t apply(const loader_t *loader, json_object *step, galop_tensor_t **tensor) {
  galop_function_t *function;
  galop_tensor_t *output = NULL;
  galop_value_t ignored = galop_none();
  GALOP_TRY(module_function_or_global(loader->module, text_of(step, "func_name"), &function));
  galop_status_t status = create_output(loader, step, &output);
  if (status == GALOP_OK)
    status =
        galop_function_call(function, ARGS(galop_object(*tensor), galop_object(output)), &ignored);
  galop_value_clear(&ignored);
  galop_release(function);
  galop_release(*tensor);
  *tensor = output;
  return status;
}

static galop_status_t copy_own_part(const loader_t *loader, const DLTensor *parts,
                                    galop_tensor_t **out) {
  const galop_worker_t *worker = loader->worker;
  GALOP_TRY(galop_tensor_create(parts->dtype, parts->ndim - 1, parts->shape + 1, worker->resource,
                                worker->stream, out));
  size_t bytes = galop_tensor_bytes(&(*out)->dl);
  return galop_copy((*out)->dl.data, (char *)parts->data + (size_t)loader->rank * bytes, bytes,
                    worker->stream);
}

static galop_status_t read_whole(const loader_t *loader, const galop_weight_info_t *weight,
                                 galop_tensor_t **out) {
  return galop_weights_read(loader->weights, weight->name, NULL, loader->worker->resource,
                            loader->worker->stream, out);
}

/* For steps that do more than slice. */
static galop_status_t read_and_transform(const loader_t *loader, const galop_weight_info_t *weight,
                                         json_object *steps, galop_tensor_t **out) {
  galop_tensor_t *tensor;
  GALOP_TRY(read_whole(loader, weight, &tensor));
  galop_status_t status = GALOP_OK;
  for (size_t i = 0; i < length_of(steps) && status == GALOP_OK; i++)
    status = apply(loader, json_object_array_get_idx(steps, i), &tensor);
  if (status == GALOP_OK)
    status = copy_own_part(loader, &tensor->dl, out);
  galop_release(tensor);
  return status;
}

static bool are_alike(const galop_weight_info_t *a, const galop_weight_info_t *b) {
  return galop_dtype_equal(a->dtype, b->dtype) && a->ndim == b->ndim &&
         memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape) == 0;
}

static galop_status_t find_split(loader_t *loader, const galop_weight_info_t *weight,
                                 json_object *step, split_t *out) {
  const char *name = text_of(step, "func_name");
  for (const learned_t *known = loader->learned; known; known = known->next)
    if (strcmp(known->function, name) == 0 && are_alike(known->weight, weight)) {
      *out = known->split;
      return GALOP_OK;
    }
  galop_function_t *function;
  galop_tensor_t *parts = NULL;
  GALOP_TRY(module_function_or_global(loader->module, name, &function));
  galop_status_t status = create_output(loader, step, &parts);
  if (status == GALOP_OK)
    status = split_learn(loader->worker, function, weight, parts, out);
  galop_release(parts);
  galop_release(function);
  GALOP_TRY(status);
  learned_t *learned = malloc(sizeof *learned);
  if (!learned)
    return FAIL_MEMORY();
  *learned = (learned_t){loader->learned, name, weight, *out};
  loader->learned = learned;
  return GALOP_OK;
}

/* The caller releases `*out` even after a failure. */
static galop_status_t read_own_part(loader_t *loader, const char *name, json_object *steps,
                                    galop_tensor_t **out) {
  const galop_weight_info_t *weight;
  char presharded[512];
  snprintf(presharded, sizeof presharded, "%s_shard-%d", name, loader->rank);
  if (length_of(steps) && galop_weights_find(loader->weights, presharded, &weight) == GALOP_OK)
    return read_whole(loader, weight, out);
  GALOP_TRY(galop_weights_find(loader->weights, name, &weight));
  if (!length_of(steps))
    return read_whole(loader, weight, out);
  json_object *last = json_object_array_get_idx(steps, length_of(steps) - 1);
  json_object *parts = item_of(json_object_object_get(last, "out_shape"), 0, json_type_int);
  if (json_object_get_int64(parts) != loader->shards)
    return REFUSE("its last step must give a part for each of %d workers", loader->shards);
  split_t split = {0};
  if (length_of(steps) == 1)
    GALOP_TRY(find_split(loader, weight, last, &split));
  return split.count ? split_read(loader->worker, &split, loader->weights, weight, out)
                     : read_and_transform(loader, weight, steps, out);
}

/* An extent that is a name, such as "vocab_size", may be any. */
static galop_status_t check_tensor(json_object *parameter, const DLTensor *tensor) {
  json_object *shape = json_object_object_get(parameter, "shape");
  const char *dtype = text_of(parameter, "dtype");
  bool fits = length_of(shape) == (size_t)tensor->ndim;
  for (int i = 0; fits && i < tensor->ndim; i++) {
    json_object *extent = item_of(shape, (size_t)i, json_type_int);
    fits = !extent || json_object_get_int64(extent) == tensor->shape[i];
  }
  if (strcmp(dtype, galop_dtype_name(tensor->dtype)) != 0)
    return REFUSE("it is %s, and the library wants %s", galop_dtype_name(tensor->dtype), dtype);
  return fits ? GALOP_OK
              : REFUSE("the library wants another shape, %s", json_object_to_json_string(shape));
}

static bool is_of_own_stage(const loader_t *loader, json_object *parameter) {
  json_object *stages = json_object_object_get(parameter, "pipeline_stages");
  for (size_t i = 0; i < length_of(stages); i++)
    if (json_object_get_int(json_object_array_get_idx(stages, i)) == loader->worker->group_id)
      return true;
  return !stages;
}

static galop_status_t load_next(loader_t *loader) {
  json_object *parameter = json_object_array_get_idx(loader->parameters, loader->loaded);
  const char *name = text_of(parameter, "name");
  galop_tensor_t *tensor = NULL;
  galop_status_t status = GALOP_OK;
  if (is_of_own_stage(loader, parameter))
    status = read_own_part(loader, name, json_object_object_get(parameter, "preprocs"), &tensor);
  if (status == GALOP_OK && tensor)
    status = check_tensor(parameter, &tensor->dl);
  if (status != GALOP_OK) {
    galop_release(tensor);
    return GALOP_FAIL(status, "cannot load '%s': %s", name, galop_error_message());
  }
  loader->tensors[loader->loaded++] = galop_object(tensor);
  galop_worker_progress();
  return GALOP_OK;
}

FUNCTION(mlc_open) {
  const char *path, *unused_config;
  const galop_value_t *module;
  loader_t *loader;
  GALOP_TRY(galop_unpack(args, count, "sv|s", &path, &module, &unused_config));
  GALOP_TRY(galop_object_create(&loader_class, sizeof *loader, (void **)&loader));
  *result = galop_object(loader); /* dropped by the caller after a failure */
  GALOP_TRY(galop_worker_current(&loader->worker));
  loader->shards = loader->worker->workers / loader->worker->groups;
  loader->rank = loader->worker->id % loader->shards;
  GALOP_TRY(galop_value_copy(module, &loader->module));
  GALOP_TRY(read_metadata(loader));
  if (!(loader->tensors = calloc(length_of(loader->parameters) + 1, sizeof *loader->tensors)))
    return FAIL_MEMORY();
  return galop_weights_open(path, &loader->weights);
}

FUNCTION(mlc_load) {
  const galop_value_t *value;
  int64_t wanted = INT64_MAX;
  loader_t *loader;
  GALOP_TRY(galop_unpack(args, count, "v|i", &value, &wanted));
  GALOP_TRY(galop_object_cast(value, &loader_class, (void **)&loader));
  while ((int64_t)loader->loaded < wanted && loader->loaded < length_of(loader->parameters))
    GALOP_TRY(load_next(loader));
  return galop_array_create(loader->tensors, loader->loaded, result);
}

FUNCTION(mlc_load_all) {
  galop_value_t loader = galop_none();
  galop_status_t status = mlc_open(NULL, args, count, &loader);
  if (status == GALOP_OK)
    status = mlc_load(NULL, &loader, 1, result);
  galop_value_clear(&loader);
  return status;
}
