/* Each CPU worker reads a number from its neighbour's memory. */
#include "check.h"

static galop_status_t read_neighbour(void *context, const galop_value_t *args, int32_t count,
                                     galop_value_t *result) {
  const galop_worker_t *worker;
  check(galop_worker_current(&worker));

  galop_symmetric_heap_t *heap;
  galop_symmetric_t *buffer;
  check(galop_symmetric_heap_create(galop_comm_bootstrap(worker->world), worker->device, &heap));
  check(galop_symmetric_alloc(heap, sizeof(int), worker->stream, &buffer));
  *(int *)buffer->data[buffer->rank] = 100 + buffer->rank;
  check(galop_comm_barrier(worker->world));
  int neighbours = *(int *)buffer->data[(buffer->rank + 1) % buffer->size];

  galop_release(buffer);
  galop_release(heap);
  *result = galop_int(neighbours);
  return GALOP_OK;
}

int main(void) {
  galop_session_options_t options = {.struct_size = sizeof options, .workers = 3};
  galop_function_t *function;
  galop_session_t *session;
  galop_ref_t *remote, *numbers;
  check(galop_function_create("read_neighbour", read_neighbour, NULL, NULL, &function));
  check(galop_function_register("read_neighbour", function));
  check(galop_session_create(&options, &session));
  check(galop_session_function(session, NULL, "read_neighbour", &remote));
  check(galop_session_call(session, remote, NULL, 0, &numbers));
  for (int worker = 0; worker < options.workers; worker++) {
    galop_value_t number;
    check(galop_session_get(session, numbers, worker, &number));
    printf("%d\n", (int)number.as.integer);
  }
  galop_release(numbers);
  galop_release(remote);
  galop_release(session);
  galop_release(function);
  return 0;
}
