/* Tensors between the processes of one host and user, with no copy. */
#ifndef GALOP_TICKET_H
#define GALOP_TICKET_H

#include <galop/tensor.h>

/* Plain bytes, to be passed by any means. Whoever has them can read and write the tensor. */
typedef struct galop_ticket {
  unsigned char bytes[32];
} galop_ticket_t;

/* Gives a ticket for a tensor whose memory is from a caching pool. It can be opened any number of
 * times while this process lives and anyone holds the tensor; with `keep`, the ticket itself holds
 * the tensor until it is first opened. Openers see the work that `stream` has now.
 *
 * On a CPU, the first ticket moves the allocation into shared memory at the same address. No other
 * thread may be writing to it then. */
GALOP_API galop_status_t galop_tensor_share(galop_tensor_t *tensor, galop_stream_t *stream,
                                            bool keep, galop_ticket_t *out);

/* Waits for that work, and gives a tensor over the same memory. It stays valid even if the exporter
 * releases its own, or dies. A GPU's memory is opened on the GPU of `stream`, which may be a peer,
 * or with NULL on the one that holds it. Releasing the tensor waits for that stream, or the default
 * one, and those of galop_tensor_record_use. */
GALOP_API galop_status_t galop_tensor_open(const galop_ticket_t *ticket, galop_stream_t *stream,
                                           double timeout, galop_tensor_t **out);

#endif
