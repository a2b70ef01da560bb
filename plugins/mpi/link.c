#include "link.h"

#include "base/error.h"

#define TRY_MPI(name, ...) GALOP_TRY(mpi_status(name(__VA_ARGS__), #name))

struct transfer {
  transfer_t *next;
  MPI_Request request;
  message_t *message;
  int peer;
};

static buffer_cache_t cache;

galop_status_t mpi_status(int code, const char *call) {
  if (code == MPI_SUCCESS)
    return GALOP_OK;
  char text[MPI_MAX_ERROR_STRING] = "";
  MPI_Error_string(code, text, &(int){0});
  return GALOP_FAIL(GALOP_ERR_PEER_LOST, "%s failed: %s", call, text);
}

galop_status_t link_create(MPI_Comm comm, link_t **out) {
  int rank, size;
  TRY_MPI(MPI_Comm_set_errhandler, comm, MPI_ERRORS_RETURN);
  TRY_MPI(MPI_Comm_rank, comm, &rank);
  TRY_MPI(MPI_Comm_size, comm, &size);
  link_t *link = calloc(1, sizeof *link + (size_t)size * sizeof *link->peers);
  _Atomic uint64_t *delivered = calloc((size_t)size, sizeof *delivered);
  if (!link || !delivered) {
    free(link);
    free((void *)delivered);
    return FAIL_MEMORY();
  }
  link->transport.rank = rank;
  link->transport.size = size;
  link->transport.delivered = delivered;
  link->comm = comm;
  link->sending.end = &link->sending.first;
  link->receiving.end = &link->receiving.first;
  *out = link;
  return GALOP_OK;
}

/* Starts a transfer, which takes over a reference to `message` even on failure. */
static galop_status_t begin(link_t *link, queue_t *queue, int peer, message_t *message) {
  transfer_t *transfer = message ? malloc(sizeof *transfer) : NULL;
  galop_status_t status = transfer ? GALOP_OK : FAIL_MEMORY();
  if (transfer) {
    *transfer = (transfer_t){.message = message, .peer = peer};
    int bytes = (int)message->bytes;
    status = queue == &link->sending ? mpi_status(MPI_Isend(message->data, bytes, MPI_BYTE, peer, 0,
                                                            link->comm, &transfer->request),
                                                  "MPI_Isend")
                                     : mpi_status(MPI_Irecv(message->data, bytes, MPI_BYTE, peer, 0,
                                                            link->comm, &transfer->request),
                                                  "MPI_Irecv");
  }
  if (status != GALOP_OK) {
    free(transfer);
    message_release(message);
    return status;
  }
  *queue->end = transfer;
  queue->end = &transfer->next;
  return GALOP_OK;
}

/* Sweeps on from `*at`, and takes out the next finished transfer, if there is one. */
static galop_status_t take_finished(link_t *link, queue_t *queue, transfer_t ***at, int *peer,
                                    message_t **out) {
  for (transfer_t *transfer; (transfer = **at); *at = &transfer->next) {
    int finished = 0;
    if (link->peers[transfer->peer].held_in_sweep != link->sweeps)
      TRY_MPI(MPI_Test, &transfer->request, &finished, MPI_STATUS_IGNORE);
    if (!finished) {
      link->peers[transfer->peer].held_in_sweep = link->sweeps;
      continue;
    }
    **at = transfer->next;
    if (!transfer->next)
      queue->end = *at;
    *peer = transfer->peer;
    *out = transfer->message;
    free(transfer);
    return GALOP_OK;
  }
  *out = NULL;
  return GALOP_OK;
}

static galop_status_t retire_sends(link_t *link) {
  transfer_t **at = &link->sending.first;
  link->sweeps++;
  for (;;) {
    int peer;
    message_t *message;
    GALOP_TRY(take_finished(link, &link->sending, &at, &peer, &message));
    if (!message)
      return GALOP_OK;
    message_release(message);
    if (!link->peers[peer].gone)
      atomic_fetch_add(&link->transport.delivered[peer], 1);
  }
}

galop_status_t link_send(link_t *link, int to, message_t *message) {
  bool idle = !link->sending.first;
  atomic_fetch_add(&message->references, 1);
  GALOP_TRY(begin(link, &link->sending, to, message));
  return idle ? retire_sends(link) : GALOP_OK; /* a small one is done at once */
}

galop_status_t link_receive(link_t *link, message_t **out) {
  int found, bytes, peer;
  MPI_Status header;
  GALOP_TRY(retire_sends(link));
  TRY_MPI(MPI_Iprobe, MPI_ANY_SOURCE, 0, link->comm, &found, &header);
  if (found) {
    TRY_MPI(MPI_Get_count, &header, MPI_BYTE, &bytes);
    GALOP_TRY(begin(link, &link->receiving, header.MPI_SOURCE, message_new(&cache, (size_t)bytes)));
  }
  link->sweeps++;
  GALOP_TRY(
      take_finished(link, &link->receiving, &(transfer_t **){&link->receiving.first}, &peer, out));
  if (!*out)
    return GALOP_OK;
  (*out)->from = peer;
  if (!(*out)->bytes) {
    link->farewells++;
    link->peers[peer].gone = true;
    atomic_store(&link->transport.delivered[peer], UINT64_MAX); /* it wants nothing more */
  }
  return GALOP_OK;
}

void link_close(link_t *link) {
  if (link->closed)
    return;
  link->closed = true;
  message_t *farewell = message_new(&cache, 0);
  for (int peer = 0; peer < link->transport.size; peer++)
    if (peer != link->transport.rank && (!farewell || link_send(link, peer, farewell) != GALOP_OK))
      atomic_store(&link->transport.doubtful, true);
  message_release(farewell);
}

bool link_drain(link_t *link) {
  message_t *message;
  do {
    message = NULL;
    if (link_receive(link, &message) != GALOP_OK)
      atomic_store(&link->transport.doubtful, true);
    message_release(message);
  } while (message);
  return link->farewells == link->transport.size - 1 && !link->sending.first;
}

void link_free(link_t *link) {
  MPI_Comm_free(&link->comm);
  free((void *)link->transport.delivered);
  free(link);
}
