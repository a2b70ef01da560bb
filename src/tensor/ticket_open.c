/* The importer's side of a ticket. It waits for the exporter's work on the host: a stream that
 * waited for another process's event would hang if that process died. */
#include "base/object.h"
#include "base/wait.h"
#include "tensor/tensor.h"
#include "tensor/ticket.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What an opened tensor owns. */
typedef struct opened {
  loan_t *loan;
  import_t *import; /* NULL if the exporter's own addresses serve */
  galop_stream_t *stream;
} opened_t;

static void close_opened(void *self) {
  opened_t *opened = self;
  object_discard(opened->import);
  object_discard(opened->loan);
  object_discard(opened->stream);
  free(opened);
}

static galop_status_t await_description(loan_t *loan, int64_t timeout_ns, description_t *out) {
  for (waiter_t waiter = waiter_start(NULL, true);;) {
    GALOP_TRY(loan_ask(loan, ASK_DESCRIPTION, out, sizeof *out, &(int){0}));
    if (out->is_ready)
      return GALOP_OK;
    if (waiter_pause(&waiter))
      GALOP_TRY(wait_check_cancelled());
    if (waiter_elapsed(&waiter) > timeout_ns)
      return GALOP_FAIL(GALOP_ERR_TIMEOUT, "its owner's stream has not finished after %.3g s",
                        to_seconds(timeout_ns));
  }
}

/* Processes may number their GPUs differently. */
static galop_status_t borrow_default_stream(const char *uuid, galop_stream_t **out) {
  int count;
  GALOP_TRY(galop_device_count(kDLCUDA, &count));
  for (DLDevice gpu = {kDLCUDA, 0}; gpu.device_id < count; gpu.device_id++) {
    galop_device_info_t info = {.struct_size = sizeof info};
    GALOP_TRY(galop_device_describe(gpu, &info));
    if (strcmp(info.uuid, uuid) == 0)
      return galop_stream_borrow(gpu, NULL, out);
  }
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "it is on %s, which this process cannot see", uuid);
}

static galop_status_t map_pieces(opened_t *opened, DLDevice device, const export_layout_t *layout) {
  GALOP_TRY(import_create(device, layout, &opened->import));
  while (opened->import->mapped_bytes < layout->bytes) {
    export_piece_t piece;
    int fd;
    GALOP_TRY(loan_ask(opened->loan, opened->import->mapped_bytes, &piece, sizeof piece, &fd));
    galop_status_t status = import_add(opened->import, &piece, fd);
    if (fd != NO_DESCRIPTOR)
      close(fd);
    GALOP_TRY(status);
  }
  return GALOP_OK;
}

static galop_status_t open_memory(opened_t *opened, const loan_id_t *id, galop_stream_t *stream,
                                  int64_t timeout_ns, description_t *it) {
  GALOP_TRY(loan_take(id, timeout_ns, &opened->loan));
  GALOP_TRY(await_description(opened->loan, timeout_ns, it));
  if (it->device.device_type == kDLCUDA && galop_stream_device(stream).device_type == kDLCUDA)
    opened->stream = galop_retain(stream);
  else if (it->device.device_type == kDLCUDA)
    GALOP_TRY(borrow_default_stream(it->uuid, &opened->stream));
  DLDevice device = galop_stream_device(opened->stream);
  if (it->layout.bytes && !(loan_is_local(id) && device_equal(device, it->device))) {
    GALOP_TRY(map_pieces(opened, device, &it->layout));
    it->data = opened->import->base + ((uintptr_t)it->data - (uintptr_t)it->layout.base);
  }
  it->device = device;
  return GALOP_OK;
}

static galop_status_t open_ticket(const ticket_t *ticket, galop_stream_t *stream,
                                  int64_t timeout_ns, galop_tensor_t **out) {
  opened_t *opened = calloc(1, sizeof *opened);
  if (!opened)
    return FAIL_MEMORY();
  description_t it;
  galop_tensor_t *tensor;
  galop_status_t status = open_memory(opened, &ticket->loan, stream, timeout_ns, &it);
  if (status == GALOP_OK)
    status = tensor_wrap(&(DLTensor){it.layout.bytes ? it.data : NULL, it.device, it.ndim, it.dtype,
                                     it.shape, it.strides, 0},
                         close_opened, opened, &tensor);
  if (status != GALOP_OK) {
    close_opened(opened);
    return status;
  }
  status = galop_tensor_record_use(tensor, opened->stream);
  if (status == GALOP_OK) /* if the exporter has just died, the tensor is still good */
    loan_ask(opened->loan, TELL_OPENED, NULL, 0, &(int){0});
  RETURN_OBJECT(status, tensor, out);
}

galop_status_t galop_tensor_open(const galop_ticket_t *bytes, galop_stream_t *stream,
                                 double timeout, galop_tensor_t **out) {
  REQUIRE(bytes && out);
  ticket_t ticket;
  int64_t timeout_ns;
  memcpy(&ticket, bytes, sizeof ticket);
  if (memcmp(ticket.format, TICKET_FORMAT, sizeof ticket.format) != 0)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "those bytes are not a ticket of this version of Galop");
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  galop_status_t status = open_ticket(&ticket, stream, timeout_ns, out);
  return status == GALOP_OK
             ? GALOP_OK
             : GALOP_FAIL(status, "cannot open the ticket's tensor: %s", galop_error_message());
}
