/* The exporter's side of a ticket. The tensor is lent, so its block stays live while it is open. */
#include "base/list.h"
#include "base/object.h"
#include "tensor/tensor.h"
#include "tensor/ticket.h"

#include <string.h>

/* Lives as long as its tensor. */
typedef struct share {
  galop_object_t header;
  loan_offer_t offer;
  galop_event_t **marks; /* of the work that openers must wait for */
  size_t mark_count, mark_capacity;
  size_t kept; /* references to the tensor that wait for an opener */
} share_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of all shares */

static share_t *share_of(galop_tensor_t *tensor) {
  return *tensor_share_slot(tensor);
}

/* Gives NULL for a tensor with no elements. */
static galop_status_t pin_tensor(const DLTensor *dl, bool may_move, pin_t **out) {
  *out = NULL;
  if (galop_tensor_count(dl) == 0)
    return GALOP_OK;
  int64_t size = (int64_t)galop_dtype_size(dl->dtype), lowest = 0, highest = 0;
  for (int axis = 0; axis < dl->ndim; axis++)
    *(dl->strides[axis] < 0 ? &lowest : &highest) +=
        (dl->shape[axis] - 1) * dl->strides[axis] * size;
  return pin_create((char *)galop_tensor_data(dl) + lowest, (size_t)(highest - lowest + size),
                    may_move, out);
}

static galop_status_t begin_loan(void *tensor, void **pin) {
  return pin_tensor(&((galop_tensor_t *)tensor)->dl, false, (pin_t **)pin);
}

/* With the lock. */
static galop_status_t drop_passed_marks(share_t *share) {
  for (size_t i = share->mark_count; i-- > 0;) {
    bool done;
    GALOP_TRY(galop_event_query(share->marks[i], &done));
    if (done) {
      galop_release(share->marks[i]);
      share->marks[i] = share->marks[--share->mark_count];
    }
  }
  return GALOP_OK;
}

static galop_status_t describe(galop_tensor_t *tensor, const pin_t *pin, description_t *out) {
  pthread_mutex_lock(&lock);
  galop_status_t status = drop_passed_marks(share_of(tensor));
  out->is_ready = share_of(tensor)->mark_count == 0;
  pthread_mutex_unlock(&lock);
  GALOP_TRY(status);
  const DLTensor *dl = &tensor->dl;
  if (pin)
    out->layout = pin_layout(pin);
  out->data = galop_tensor_data(dl);
  out->device = dl->device;
  out->dtype = dl->dtype;
  out->ndim = dl->ndim;
  memcpy(out->shape, dl->shape, (size_t)dl->ndim * sizeof *dl->shape);
  memcpy(out->strides, dl->strides, (size_t)dl->ndim * sizeof *dl->strides);
  galop_device_info_t info = {.struct_size = sizeof info};
  if (dl->device.device_type == kDLCUDA)
    GALOP_TRY(galop_device_describe(dl->device, &info));
  memcpy(out->uuid, info.uuid, sizeof out->uuid);
  return GALOP_OK;
}

static void hand_over(galop_tensor_t *tensor) {
  pthread_mutex_lock(&lock);
  bool was_kept = share_of(tensor)->kept > 0;
  share_of(tensor)->kept -= was_kept;
  pthread_mutex_unlock(&lock);
  if (was_kept)
    galop_release(tensor);
}

static galop_status_t answer(void *tensor, void *pin, uint64_t question, void *out, int *fd) {
  if (question == ASK_DESCRIPTION)
    return describe(tensor, pin, out);
  if (question == TELL_OPENED) {
    hand_over(tensor);
    return GALOP_OK;
  }
  REQUIRE(pin);
  return pin_piece(pin, question, out, fd);
}

static void destroy_share(void *self) {
  share_t *share = self;
  loan_withdraw(&share->offer);
  while (share->mark_count)
    galop_release(share->marks[--share->mark_count]);
  free(share->marks);
}

static galop_status_t share_locked(galop_tensor_t *tensor, galop_stream_t *stream, bool keep,
                                   ticket_t *ticket) {
  static const galop_class_t share_class = {"share", destroy_share};
  static const lender_ops_t ops = {begin_loan, answer};
  share_t *share = share_of(tensor);
  if (!share) {
    if (!(share = object_new(&share_class, sizeof *share)))
      return FAIL_MEMORY();
    share->offer = (loan_offer_t){.ops = &ops, .subject = tensor};
    *tensor_share_slot(tensor) = share;
  }
  GALOP_TRY(drop_passed_marks(share));
  TRY_MAKE_ROOM(share->marks, share->mark_count, share->mark_capacity);
  GALOP_TRY(stream_mark(stream, &share->marks[share->mark_count]));
  share->mark_count++;
  GALOP_TRY(loan_offer(&share->offer));
  if (keep)
    galop_retain(tensor);
  share->kept += keep;
  ticket->loan = share->offer.id;
  return GALOP_OK;
}

static galop_status_t share_tensor(galop_tensor_t *tensor, galop_stream_t *stream, bool keep,
                                   ticket_t *ticket) {
  if (!tensor_share_slot(tensor))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "another library made it: share a galop_tensor_view of it");
  if (tensor->dl.device.device_type == kDLCUDA &&
      galop_stream_device(stream).device_type != kDLCUDA)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "it is on a GPU, and the stream is not");
  if (galop_stream_is_captured(stream))
    return GALOP_FAIL(GALOP_ERR_STATE, "its stream is being captured");
  pin_t *pin;
  GALOP_TRY(pin_tensor(&tensor->dl, true, &pin));
  galop_release(pin);
  pthread_mutex_lock(&lock);
  galop_status_t status = share_locked(tensor, stream, keep, ticket);
  pthread_mutex_unlock(&lock);
  return status;
}

galop_status_t galop_tensor_share(galop_tensor_t *tensor, galop_stream_t *stream, bool keep,
                                  galop_ticket_t *out) {
  REQUIRE(tensor && out);
  ticket_t ticket;
  memcpy(ticket.format, TICKET_FORMAT, sizeof ticket.format);
  galop_status_t status = share_tensor(tensor, stream, keep, &ticket);
  if (status != GALOP_OK)
    return GALOP_FAIL(status, "cannot share the tensor: %s", galop_error_message());
  memcpy(out, &ticket, sizeof ticket);
  return GALOP_OK;
}
