/* session MODEL.so: three workers multiply w.npy by x.npy, each with its own columns. */
#include "check.h"

/* Queues a call of a function of `module`, or with NULL of a built-in one. */
static galop_ref_t *call(galop_session_t *session, galop_ref_t *module, const char *name,
                         const galop_value_t *args, int32_t count) {
  galop_ref_t *function, *result;
  check(galop_session_function(session, module, name, &function));
  check(galop_session_call(session, function, args, count, &result));
  galop_release(function); /* queued calls still see its value */
  return result;
}

/* Each worker reads its part along `axis`. */
static galop_ref_t *read_part(galop_session_t *session, const char *path, int axis) {
  galop_ref_t *file = call(session, NULL, "open_weights", (galop_value_t[]){galop_string(path)}, 1);
  galop_value_t args[] = {galop_object(file), galop_none(), galop_int(axis)};
  galop_ref_t *part = call(session, NULL, "read_weight", args, 3);
  galop_release(file);
  return part;
}

static galop_ref_t *record_layer(galop_session_t *session, galop_ref_t *model, galop_ref_t *w) {
  galop_ref_t *x, *layer;
  check(galop_program_begin(session, 1, &x));
  galop_value_t args[] = {galop_object(w), galop_object(x)};
  galop_ref_t *share = call(session, model, "matvec", args, 2);
  galop_ref_t *y = call(session, NULL, "allreduce_sum", (galop_value_t[]){galop_object(share)}, 1);
  check(galop_program_end(session, y, 0, &layer));
  galop_release(y);
  galop_release(share);
  galop_release(x);
  return layer;
}

static void fail_and_recover(galop_session_t *session, galop_ref_t *layer) {
  check(galop_session_call(session, layer, (galop_value_t[]){galop_int(1)}, 1, NULL)); /* queued */
  if (galop_session_sync(session, GALOP_ALL_WORKERS) != GALOP_OK) {
    fprintf(stderr, "%s\n", galop_error_message());
    check(galop_session_recover(session));
  }
}

static void print_vector(galop_session_t *session, galop_ref_t *y) {
  galop_value_t value;
  const DLTensor *tensor;
  check(galop_session_get(session, y, 0, &value)); /* waits for worker 0 */
  check(galop_unpack(&value, 1, "t", &tensor));
  for (int64_t i = 0; i < galop_tensor_count(tensor); i++)
    printf("%g\n", ((const float *)galop_tensor_data(tensor))[i]);
  galop_value_clear(&value);
}

int main(int argc, char **argv) {
  galop_session_options_t options = {
      .struct_size = sizeof options, .workers = 3, .mode = GALOP_MODE_PROCESS};
  galop_session_t *session;
  galop_ref_t *model, *y;
  check(galop_session_create(&options, &session));
  check(galop_session_load(session, argc > 1 ? argv[1] : "model.so", &model));
  galop_ref_t *w = read_part(session, "w.npy", 1), *x = read_part(session, "x.npy", 0);

  galop_ref_t *layer = record_layer(session, model, w);
  fail_and_recover(session, layer);

  check(galop_trace_begin(session));
  check(galop_session_call(session, layer, (galop_value_t[]){galop_object(x)}, 1, &y));
  check(galop_trace_end(session, "trace.json"));

  print_vector(session, y);
  check(galop_session_close(session));
  galop_release(y);
  galop_release(layer);
  galop_release(x);
  galop_release(w);
  galop_release(model);
  galop_release(session);
  return 0;
}
