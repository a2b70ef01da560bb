/* MLC-LLM's pipeline stages. Each group of workers runs one. */
#include "builtins.h"
#include "disco.h"
#include "mlc.h"

#include <inttypes.h>

/* Takes the VM and, for each stage, a tuple of its closure and that one's arguments. */
FUNCTION(mlc_dispatch_by_group) {
  const galop_worker_t *worker;
  const galop_value_t *machine;
  const galop_array_t *stages, *stage;
  GALOP_TRY(galop_unpack(args, count, "va", &machine, &stages));
  GALOP_TRY(galop_worker_current(&worker));
  if (stages->size != worker->groups)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "the model has %" PRId64
                      " pipeline stages, so it needs as many groups, not %d",
                      stages->size, worker->groups);
  GALOP_TRY(galop_unpack(&stages->items[worker->group_id], 1, "a", &stage));
  return builtins_invoke_closure(machine, 1, stage, result);
}

static galop_status_t receive(const galop_worker_t *worker, int sender, galop_tensor_t *buffer,
                              const galop_shape_t *shape, DLDataType dtype, galop_value_t *result) {
  galop_tensor_t *view;
  GALOP_TRY(galop_tensor_view(buffer, 0, dtype, (int)shape->ndim, shape->dims, &view));
  *result = galop_object(view);
  return galop_comm_recv(worker->world, &view->dl, sender, worker->stream);
}

static FUNCTION(send_to_worker0) {
  const galop_worker_t *worker;
  const galop_value_t *send, *recv;
  const galop_shape_t *shape;
  const DLTensor *tensor;
  DLDataType dtype;
  GALOP_TRY(galop_unpack(args, count, "vvhd", &send, &recv, &shape, &dtype));
  GALOP_TRY(galop_worker_current(&worker));
  int sender = worker->workers - worker->workers / worker->groups;
  if (sender == 0)
    return GALOP_FAIL(GALOP_ERR_STATE, "there is only one group");
  if (worker->id == 0)
    return recv->type == GALOP_TYPE_TENSOR
               ? receive(worker, sender, recv->as.pointer, shape, dtype, result)
               : GALOP_FAIL(GALOP_ERR_ARGUMENT, "worker 0 needs a tensor to receive into");
  if (worker->id == sender) {
    GALOP_TRY(galop_unpack(send, 1, "t", &tensor));
    GALOP_TRY(galop_comm_send(worker->world, tensor, 0, worker->stream));
  }
  return galop_value_copy(recv, result);
}

FUNCTION(mlc_send_to_worker0) {
  return call_leniently(send_to_worker0, NULL, args, count, result);
}
