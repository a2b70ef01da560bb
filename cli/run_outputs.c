/* Fetching the results of galop run, joining them and writing them out. */
#include "run.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A thread worker shares its live tensor, which may be on a GPU. */
static galop_status_t bring_to_host(const DLTensor *tensor, galop_tensor_t **out) {
  galop_stream_t *stream;
  GALOP_TRY(galop_tensor_create(tensor->dtype, tensor->ndim, tensor->shape, NULL, NULL, out));
  GALOP_TRY(galop_stream_create(tensor->device, &stream));
  galop_status_t status = galop_tensor_copy(&(*out)->dl, tensor, stream);
  if (status == GALOP_OK)
    status = galop_stream_sync(stream, 0);
  galop_release(stream);
  return status;
}

static int64_t count_results(const galop_value_t *results) {
  if (results->type == GALOP_TYPE_ARRAY)
    return ((const galop_array_t *)results->as.pointer)->size;
  return results->type != GALOP_TYPE_NONE;
}

static const galop_value_t *result_at(const galop_value_t *results, int64_t index) {
  if (results->type != GALOP_TYPE_ARRAY)
    return results;
  return &((const galop_array_t *)results->as.pointer)->items[index];
}

static galop_status_t fetch_part(const galop_value_t *results, int worker, int index, int count,
                                 galop_tensor_t **out) {
  const DLTensor *tensor;
  if (count_results(results) < count)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "worker %d gave %" PRId64 " results for %d outputs",
                      worker, count_results(results), count);
  if (galop_unpack(result_at(results, index), 1, "t", &tensor) != GALOP_OK)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "result %d of worker %d is not a tensor", index, worker);
  return bring_to_host(tensor, out);
}

static bool fits_beside(const DLTensor *a, const DLTensor *b, int axis) {
  bool fits = a->ndim == b->ndim && galop_dtype_equal(a->dtype, b->dtype);
  for (int other = 0; fits && other < a->ndim; other++)
    fits = other == axis || a->shape[other] == b->shape[other];
  return fits;
}

static galop_status_t join(galop_tensor_t *const *parts, int count, const place_t *place,
                           galop_tensor_t **out) {
  const DLTensor *first = &parts[0]->dl;
  if (place->axis < -first->ndim || place->axis >= first->ndim)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "the result for %s has %d dimensions, so no axis %" PRId64, place->path,
                      first->ndim, place->axis);
  int axis = (int)(place->axis < 0 ? place->axis + first->ndim : place->axis);
  int64_t shape[GALOP_MAX_DIMS];
  memcpy(shape, first->shape, (size_t)first->ndim * sizeof *shape);
  for (int i = 1; i < count; i++) {
    if (!fits_beside(first, &parts[i]->dl, axis))
      return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                        "cannot join the results for %s: workers 0 and %d differ in dtype, or in "
                        "shape off axis %d",
                        place->path, i, axis);
    shape[axis] += parts[i]->dl.shape[axis];
  }
  GALOP_TRY(galop_tensor_create(first->dtype, first->ndim, shape, NULL, NULL, out));
  size_t rows = galop_tensor_bytes(&(*out)->dl) ? 1 : 0;
  for (int outer = 0; outer < axis; outer++)
    rows *= (size_t)shape[outer];
  char *to = (*out)->dl.data;
  for (size_t row = 0; row < rows; row++)
    for (int i = 0; i < count; i++) {
      size_t bytes = galop_tensor_bytes(&parts[i]->dl) / rows;
      if (bytes)
        to = mempcpy(to, (char *)parts[i]->dl.data + row * bytes, bytes);
    }
  return GALOP_OK;
}

static galop_status_t assemble(const galop_value_t *results, int workers, const place_t *outputs,
                               int index, int count, galop_tensor_t **out) {
  if (!outputs[index].has_axis)
    return fetch_part(results, 0, index, count, out);
  galop_tensor_t *parts[GALOP_MAX_RANKS] = {0};
  galop_status_t status = fetch_part(results, 0, index, count, parts);
  for (int worker = 1; worker < workers && status == GALOP_OK; worker++)
    status = fetch_part(&results[worker], worker, index, count, &parts[worker]);
  if (status == GALOP_OK)
    status = join(parts, workers, &outputs[index], out);
  for (int worker = 0; worker < workers; worker++)
    galop_release(parts[worker]);
  return status;
}

static void print_result(const galop_value_t *value) {
  const DLTensor *tensor;
  const char *text;
  if (value->type == GALOP_TYPE_INT || value->type == GALOP_TYPE_BOOL) {
    printf("%" PRId64 "\n", value->as.integer);
  } else if (value->type == GALOP_TYPE_FLOAT) {
    printf("%.17g\n", value->as.real);
  } else if (galop_unpack(value, 1, "s", &text) == GALOP_OK) {
    puts(text);
  } else if (galop_unpack(value, 1, "t", &tensor) == GALOP_OK) {
    printf("%s [", galop_dtype_name(tensor->dtype));
    for (int axis = 0; axis < tensor->ndim; axis++)
      printf("%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    puts("]");
  } else {
    printf("a value of type index %d\n", value->type);
  }
}

static galop_status_t write_outputs(const galop_value_t *results, int workers,
                                    const place_t *outputs, int count) {
  galop_tensor_t **tensors = calloc((size_t)count, sizeof(galop_tensor_t *));
  galop_file_t *files = calloc((size_t)count, sizeof *files);
  galop_status_t status = tensors && files ? GALOP_OK : FAIL_MEMORY();
  for (int i = 0; i < count && status == GALOP_OK; i++)
    status = assemble(results, workers, outputs, i, count, &tensors[i]);
  for (int i = 0; i < count && status == GALOP_OK; i++)
    files[i] = (galop_file_t){.path = outputs[i].path, .tensor = &tensors[i]->dl};
  if (status == GALOP_OK)
    status = galop_files_write(files, (size_t)count);
  for (int i = 0; tensors && i < count; i++)
    galop_release(tensors[i]);
  free(files);
  free(tensors);
  return status;
}

galop_status_t deliver_results(galop_session_t *session, galop_ref_t *results,
                               const place_t *outputs, int count) {
  galop_value_t values[GALOP_MAX_RANKS] = {0};
  int workers = 1;
  for (int i = 0; i < count; i++)
    workers = outputs[i].has_axis ? galop_session_workers(session) : workers;
  galop_status_t status = GALOP_OK;
  for (int worker = 0; worker < workers && status == GALOP_OK; worker++)
    status = galop_session_get(session, results, worker, &values[worker]);
  if (status == GALOP_OK && count)
    status = write_outputs(values, workers, outputs, count);
  for (int64_t i = 0; !count && i < count_results(values); i++)
    print_result(result_at(values, i));
  for (int worker = 0; worker < workers; worker++)
    galop_value_clear(&values[worker]);
  return status;
}
