/* Checking what arrives, and putting it in order. */
#include "peer.h"

static buffer_cache_t cache;

/* Takes over `message`, which is next from that peer. */
static void accept_next(peer_t *peer, uint32_t kind, message_t *message) {
  link_t *link = peer->link;
  peer->received++;
  peer->has_left |= kind == FAREWELL;
  peer->has_heard_farewell |= kind == FAREWELL_HEARD;
  link->has_news |= kind != LETTER || !peer->endpoint;
  if (!message)
    return;
  message->from = rank_of(peer);
  *link->ready_end = message;
  link->ready_end = &message->next;
}

static void accept_arrived(peer_t *peer) {
  for (transfer_t *each = TAILQ_FIRST(&peer->arriving), *next; each && each->is_done; each = next) {
    next = TAILQ_NEXT(each, in_order);
    if (each->envelope.generation == peer->heard_generation) {
      if (each->envelope.number != peer->received)
        return;
      accept_next(peer, each->envelope.kind, each->message);
      each->message = NULL;
    }
    end_transfer(&peer->arriving, each);
  }
}

static void finish_arrival(transfer_t *transfer, ucs_status_t status) {
  peer_t *peer = transfer->peer;
  transfer->is_done = true;
  if (status != UCS_OK) {
    peer->has_failed |= transfer->envelope.generation == peer->generation;
    peer->link->has_news = true;
    end_transfer(&peer->arriving, transfer);
  }
  accept_arrived(peer);
}

static void on_fetched(void *request, ucs_status_t status, size_t bytes, void *transfer) {
  ucx.ucp_request_free(request);
  finish_arrival(transfer, status);
}

/* For a message that is out of turn, or whose data is still at the sender. */
static transfer_t *queue_arrival(peer_t *peer, const envelope_t *envelope, message_t *message) {
  transfer_t *transfer = malloc(sizeof *transfer), *later = TAILQ_FIRST(&peer->arriving);
  if (!transfer)
    return NULL;
  *transfer = (transfer_t){.peer = peer, .message = message, .envelope = *envelope};
  while (later && (later->envelope.generation != envelope->generation ||
                   (int32_t)(later->envelope.number - envelope->number) < 0))
    later = TAILQ_NEXT(later, in_order);
  if (later)
    TAILQ_INSERT_BEFORE(later, transfer, in_order);
  else
    TAILQ_INSERT_TAIL(&peer->arriving, transfer, in_order);
  return transfer;
}

static void fetch(transfer_t *transfer, void *descriptor, char *to, size_t bytes) {
  ucp_request_param_t parameters = {.op_attr_mask =
                                        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                    .cb.recv_am = on_fetched,
                                    .user_data = transfer};
  void *request =
      ucx.ucp_am_recv_data_nbx(transfer->peer->link->worker, descriptor, to, bytes, &parameters);
  if (!UCS_PTR_IS_PTR(request))
    finish_arrival(transfer, UCS_PTR_STATUS(request));
}

/* NULL for a stranger, or for a process that another has replaced. */
static peer_t *find_sender(link_t *link, const envelope_t *envelope) {
  uint64_t key[2];
  memcpy(key, &link->transport.card, sizeof key);
  if (((envelope->key[0] ^ key[0]) | (envelope->key[1] ^ key[1])) ||
      (unsigned)envelope->from >= (unsigned)link->transport.size)
    return NULL;
  peer_t *peer = &link->peers[envelope->from];
  if (envelope->generation > peer->heard_generation) { /* its card may come a little later */
    peer->heard_generation = envelope->generation;
    peer->received = 0;
  }
  return envelope->generation == peer->heard_generation ? peer : NULL;
}

ucs_status_t link_on_arrival(void *context, const void *header, size_t header_bytes, void *data,
                             size_t bytes, const ucp_am_recv_param_t *how) {
  link_t *link = context;
  envelope_t envelope = {0};
  memcpy(&envelope, header, MIN(header_bytes, sizeof envelope));
  peer_t *peer = header_bytes >= sizeof envelope ? find_sender(link, &envelope) : NULL;
  if (!peer)
    return UCS_OK;
  galop_bytes_t head = {(const char *)header + sizeof envelope, header_bytes - sizeof envelope};
  bool is_letter = envelope.kind == LETTER;
  bool is_remote = is_letter && (how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
  bool is_next = !is_remote && envelope.number == peer->received && TAILQ_EMPTY(&peer->arriving);
  const transport_t *transport = &link->transport;
  bool has_landed =
      is_letter && is_next && !link->ready && transport->offer &&
      transport->offer(transport->user, envelope.from, head, (galop_bytes_t){data, bytes});
  message_t *message = is_letter ? message_new(&cache, head.size + (has_landed ? 0 : bytes)) : NULL;
  if (is_letter && !message) {
    link->lacks_memory = true;
    return UCS_OK;
  }
  char *body = is_letter ? mempcpy(message->data, head.data, head.size) : NULL;
  if (has_landed)
    message->landed = bytes;
  else if (is_letter && !is_remote)
    memcpy(body, data, bytes);
  if (is_next) {
    accept_next(peer, envelope.kind, message);
    return UCS_OK;
  }
  transfer_t *transfer = queue_arrival(peer, &envelope, message);
  if (!transfer) {
    message_release(message);
    link->lacks_memory = true;
    return UCS_OK;
  }
  is_remote ? fetch(transfer, data, body, bytes) : finish_arrival(transfer, UCS_OK);
  return is_remote ? UCS_INPROGRESS : UCS_OK;
}
