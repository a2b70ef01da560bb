#include "compiled.h"

#include "library.h"
#include "parts.h"

#include <galop/galop.h>

#include <inttypes.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define ARGS(...) (galop_value_t[]){__VA_ARGS__}, (int32_t)LENGTH(((galop_value_t[]){__VA_ARGS__}))
#define FUNCTION(name)                                                                             \
  galop_status_t name(void *unused, const galop_value_t *args, int32_t count, galop_value_t *result)

enum { SEQUENCE = 0 }; /* the id of the only one */

typedef enum function {
  CREATE_CACHE,
  EMBED,
  PREFILL,
  DECODE,
  ADD_SEQUENCE, /* this and the rest are TVM's */
  POP,
  BEGIN_FORWARD,
  GET_POSITIONS,
  END_FORWARD,
  FUNCTIONS
} function_t;

static const char *const names[FUNCTIONS] = {
    [CREATE_CACHE] = "create_tir_paged_kv_cache",
    [EMBED] = "embed",
    [PREFILL] = "prefill",
    [DECODE] = "decode",
    [ADD_SEQUENCE] = "vm.builtin.kv_state_add_sequence",
    [POP] = "vm.builtin.kv_state_popn",
    [BEGIN_FORWARD] = "vm.builtin.kv_state_begin_forward",
    [GET_POSITIONS] = "vm.builtin.attention_kv_cache_get_query_positions",
    [END_FORWARD] = "vm.builtin.kv_state_end_forward"};

typedef struct compiled {
  galop_object_t header;
  const galop_worker_t *worker;
  galop_value_t functions[FUNCTIONS], parameters, cache;
  galop_tensor_t *tokens; /* on the device; the first `count` are the step's */
  galop_tensor_t *logits; /* on the host */
  int64_t length, count;  /* of the tokens in the cache, and of the step's among them */
} compiled_t;

static void destroy(void *self) {
  compiled_t *model = self;
  galop_value_clear(&model->cache);
  galop_value_clear(&model->parameters);
  for (int i = 0; i < FUNCTIONS; i++)
    galop_value_clear(&model->functions[i]);
  galop_release(model->tokens);
  galop_release(model->logits);
}

static const galop_class_t compiled_class = {"compiled model", destroy};

/* `result` may be NULL. */
static galop_status_t call(const compiled_t *model, function_t function, const galop_value_t *args,
                           int32_t count, galop_value_t *result) {
  galop_value_t ignored = galop_none();
  GALOP_TRY(galop_function_call(model->functions[function].as.pointer, args, count,
                                result ? result : &ignored));
  galop_value_clear(&ignored);
  return GALOP_OK;
}

/* The arguments are `first`, if given, and a shape of one for each of up to 5 numbers. */
static galop_status_t call_with_shapes(const compiled_t *model, function_t function,
                                       const galop_value_t *first, const int64_t *numbers,
                                       int32_t count, galop_value_t *result) {
  galop_value_t args[6] = {first ? *first : galop_none()}, *shapes = args + (first != NULL);
  galop_status_t status = GALOP_OK;
  for (int32_t i = 0; i < count && status == GALOP_OK; i++)
    status = galop_shape_create(&numbers[i], 1, &shapes[i]);
  if (status == GALOP_OK)
    status = call(model, function, args, count + (first != NULL), result);
  for (int32_t i = 0; i < count; i++)
    galop_value_clear(&shapes[i]);
  return status;
}

static galop_status_t find_functions(compiled_t *model, galop_value_t library) {
  galop_module_t *builtins;
  galop_function_t *find = NULL;
  GALOP_TRY(galop_builtin_module(&builtins));
  galop_status_t status = galop_module_function(builtins, "get_function", &find);
  for (int i = 0; i < FUNCTIONS && status == GALOP_OK; i++)
    status = galop_function_call(
        find, ARGS(i < ADD_SEQUENCE ? library : galop_none(), galop_string(names[i])),
        &model->functions[i]);
  galop_release(find);
  galop_release(builtins);
  return status;
}

FUNCTION(compiled_open) {
  const galop_value_t *library, *parameters;
  int64_t vocabulary;
  compiled_t *model;
  GALOP_TRY(galop_unpack(args, count, "vvi", &library, &parameters, &vocabulary));
  GALOP_TRY(galop_object_create(&compiled_class, sizeof *model, (void **)&model));
  *result = galop_object(model);
  GALOP_TRY(galop_worker_current(&model->worker));
  GALOP_TRY(galop_value_copy(parameters, &model->parameters));
  GALOP_TRY(galop_tensor_create(GALOP_FLOAT32, 1, &vocabulary, NULL, NULL, &model->logits));
  return find_functions(model, *library);
}

FUNCTION(compiled_reserve) {
  const galop_value_t *value;
  int64_t context, chunk_capacity;
  compiled_t *model;
  GALOP_TRY(galop_unpack(args, count, "vii", &value, &context, &chunk_capacity));
  GALOP_TRY(galop_object_cast(value, &compiled_class, (void **)&model));
  galop_value_clear(&model->cache);
  galop_release(model->tokens);
  model->tokens = NULL;
  model->length = 0;
  GALOP_TRY(galop_tensor_create(GALOP_INT32, 1, &chunk_capacity, model->worker->resource,
                                model->worker->stream, &model->tokens));
  const int64_t sequences = 1, slides = false;
  const int64_t sizes[] = {sequences, context, chunk_capacity, PAGE_TOKENS, slides};
  GALOP_TRY(call_with_shapes(model, CREATE_CACHE, NULL, sizes, LENGTH(sizes), &model->cache));
  *result = galop_object(galop_retain(model->logits));
  return call(model, ADD_SEQUENCE, ARGS(model->cache, galop_int(SEQUENCE)), NULL);
}

FUNCTION(compiled_begin) {
  const galop_value_t *value;
  int64_t position;
  galop_bytes_t tokens;
  compiled_t *model;
  GALOP_TRY(galop_unpack(args, count, "viy", &value, &position, &tokens));
  GALOP_TRY(galop_object_cast(value, &compiled_class, (void **)&model));
  if (position < model->length)
    GALOP_TRY(call(model, POP,
                   ARGS(model->cache, galop_int(SEQUENCE), galop_int(model->length - position)),
                   NULL));
  model->count = (int64_t)(tokens.size / sizeof(int32_t));
  model->length = position + model->count;
  GALOP_TRY(galop_copy(model->tokens->dl.data, tokens.data, tokens.size, model->worker->stream));
  GALOP_TRY(call_with_shapes(model, BEGIN_FORWARD, &model->cache,
                             (int64_t[]){SEQUENCE, model->count}, 2, NULL));
  /* This sends the cache's tables to the device, which the first layer would otherwise do. */
  return call(model, GET_POSITIONS, ARGS(model->cache), NULL);
}

/* Gives a batch of one sequence. */
static galop_status_t embed(const compiled_t *model, galop_tensor_t **out) {
  galop_tensor_t *tokens;
  galop_value_t value;
  GALOP_TRY(galop_tensor_view(model->tokens, 0, GALOP_INT32, 1, &model->count, &tokens));
  galop_status_t status = call(model, EMBED, ARGS(galop_object(tokens), model->parameters), &value);
  galop_release(tokens);
  GALOP_TRY(status);
  galop_tensor_t *rows = value.type == GALOP_TYPE_TENSOR ? value.as.pointer : NULL;
  status = rows && rows->dl.ndim == 2
               ? galop_tensor_view(rows, 0, rows->dl.dtype, 3,
                                   (int64_t[]){1, rows->dl.shape[0], rows->dl.shape[1]}, out)
               : GALOP_FAIL(GALOP_ERR_FORMAT, "the library's embed must give a matrix");
  galop_value_clear(&value);
  return status;
}

FUNCTION(compiled_run) {
  const galop_value_t *value;
  compiled_t *model;
  galop_tensor_t *rows;
  GALOP_TRY(galop_unpack(args, count, "v", &value));
  GALOP_TRY(galop_object_cast(value, &compiled_class, (void **)&model));
  GALOP_TRY(embed(model, &rows));
  galop_status_t status = call(model, model->count == 1 ? DECODE : PREFILL,
                               ARGS(galop_object(rows), model->cache, model->parameters), result);
  galop_release(rows);
  return status;
}

/* `output` is a tuple of the logits and the cache. */
static galop_status_t copy_logits(const compiled_t *model, const galop_value_t *output) {
  const galop_array_t *tuple = output->type == GALOP_TYPE_ARRAY ? output->as.pointer : NULL;
  const DLTensor *logits, *host = &model->logits->dl;
  if (!tuple || !tuple->size || galop_unpack(tuple->items, 1, "t", &logits) != GALOP_OK ||
      !galop_dtype_equal(logits->dtype, GALOP_FLOAT32))
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "the library must give a tuple that begins with float32 logits");
  if (galop_tensor_count(logits) != host->shape[0])
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "the library gives %" PRId64 " logits, but \"vocab_size\" is %" PRId64,
                      galop_tensor_count(logits), host->shape[0]);
  GALOP_TRY(galop_tensor_copy(host, logits, model->worker->stream));
  return galop_comm_sync(model->worker->world, model->worker->stream);
}

FUNCTION(compiled_end) {
  const galop_value_t *value, *output;
  compiled_t *model;
  GALOP_TRY(galop_unpack(args, count, "vv", &value, &output));
  GALOP_TRY(galop_object_cast(value, &compiled_class, (void **)&model));
  const galop_worker_t *worker = model->worker;
  bool has_logits = worker->id == worker->workers - worker->workers / worker->groups;
  GALOP_TRY(call(model, END_FORWARD, ARGS(model->cache), NULL));
  /* In every stage, since the next step overwrites the tables that these kernels read. */
  GALOP_TRY(galop_comm_sync(worker->world, worker->stream));
  if (!has_logits)
    return GALOP_OK;
  GALOP_TRY(copy_logits(model, output));
  const float *logits = model->logits->dl.data;
  candidate_t best = no_candidate();
  for (int32_t token = 0; token < model->logits->dl.shape[0]; token++)
    if (!(fabsf(logits[token]) < INFINITY && logits[token] <= best.logit))
      best = better(best, logits[token], token);
  if (!isfinite(best.logit))
    return GALOP_FAIL(GALOP_ERR_FUNCTION,
                      "the logit of token %d after position %" PRId64 " is not finite: the weights "
                      "hold a NaN or an infinity, or the library's type overflows",
                      best.token, model->length - 1);
  *result = galop_int(best.token);
  return GALOP_OK;
}
