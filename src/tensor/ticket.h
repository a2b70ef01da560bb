/* What the exporter of a tensor tells those who open its ticket. */
#ifndef GALOP_TENSOR_TICKET_H
#define GALOP_TENSOR_TICKET_H

#include "base/loan/loan.h"
#include "memory/export.h"

#include <galop/ticket.h>

#define TICKET_FORMAT "GALOPtk1"

typedef struct ticket {
  char format[sizeof TICKET_FORMAT - 1];
  loan_id_t loan;
} ticket_t;
_Static_assert(sizeof(ticket_t) == sizeof(galop_ticket_t), "one is the other's bytes");

/* Any other question is an offset in the layout, and is answered with an export_piece_t. */
#define ASK_DESCRIPTION UINT64_MAX
#define TELL_OPENED (UINT64_MAX - 1)

typedef struct description {
  bool is_ready; /* the exporter's work on it is done */
  export_layout_t layout;
  char *data;
  DLDevice device;
  char uuid[sizeof((galop_device_info_t){0}).uuid];
  DLDataType dtype;
  int32_t ndim;
  int64_t shape[GALOP_MAX_DIMS], strides[GALOP_MAX_DIMS];
} description_t;
_Static_assert(sizeof(description_t) <= LOAN_ANSWER_BYTES, "it is one answer");

#endif
