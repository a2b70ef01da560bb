/* Endpoints, and sending through them. */
#include "peer.h"

static void note_failure(void *context, ucp_ep_h endpoint, ucs_status_t status) {
  peer_t *peer = context;
  if (endpoint == peer->endpoint)
    peer->has_failed = peer->link->has_news = true;
}

galop_status_t peer_connect(peer_t *peer) {
  ucp_ep_params_t parameters = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                              UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                              UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                .address = (const ucp_address_t *)peer->address->of_worker,
                                .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                .err_handler = {note_failure, peer}};
  ucs_status_t status = ucx.ucp_ep_create(peer->link->worker, &parameters, &peer->endpoint);
  if (status != UCS_OK) {
    peer->endpoint = NULL;
    peer->has_failed = peer->link->has_news = true;
  }
  return ucx_status(status, "ucp_ep_create");
}

static void finish_send(transfer_t *transfer, ucs_status_t status) {
  peer_t *peer = transfer->peer;
  transfer->is_done = true;
  if (status != UCS_OK)
    peer->has_failed = peer->link->has_news = true;
  for (transfer_t *next = TAILQ_FIRST(&peer->sending); (transfer = next) && transfer->is_done;) {
    next = TAILQ_NEXT(transfer, in_order);
    if (transfer->message && !peer->is_gone)
      atomic_fetch_add(&peer->link->transport.delivered[rank_of(peer)], 1);
    end_transfer(&peer->sending, transfer);
  }
}

static void on_sent(void *request, ucs_status_t status, void *transfer) {
  ucx.ucp_request_free(request);
  finish_send(transfer, status);
}

galop_status_t peer_post(peer_t *peer, uint32_t kind, message_t *message) {
  const link_t *link = peer->link;
  if (peer->has_failed || (!peer->endpoint && (!peer->address || peer_connect(peer) != GALOP_OK)))
    return GALOP_OK;
  transfer_t *transfer = malloc(sizeof *transfer);
  if (!transfer)
    return FAIL_MEMORY();
  const uint64_t *key = peer->address->key;
  transfer->peer = peer;
  transfer->message = message;
  transfer->is_done = false;
  transfer->envelope =
      (envelope_t){{key[0], key[1]}, link->transport.rank, link->generation, peer->sent++, kind};
  galop_bytes_t body = {0};
  size_t header_bytes = sizeof(envelope_t);
  if (message) {
    atomic_fetch_add(&message->references, 1);
    body = message->lent.size ? message->lent : (galop_bytes_t){message->data, message->bytes};
    if (message->lent.size)
      header_bytes = (size_t)((char *)mempcpy(transfer->head, message->data, message->bytes) -
                              (char *)&transfer->envelope);
  }
  TAILQ_INSERT_TAIL(&peer->sending, transfer, in_order);
  ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                    UCP_OP_ATTR_FIELD_USER_DATA |
                                                    UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                    .cb.send = on_sent,
                                    .user_data = transfer,
                                    .memory_type = UCS_MEMORY_TYPE_HOST};
  void *request = ucx.ucp_am_send_nbx(peer->endpoint, 0, &transfer->envelope, header_bytes,
                                      body.data, body.size, &parameters);
  if (!UCS_PTR_IS_PTR(request))
    finish_send(transfer, UCS_PTR_STATUS(request));
  return GALOP_OK;
}

galop_status_t link_send(link_t *link, int to, message_t *message) {
  return link->peers[to].is_gone ? GALOP_OK : peer_post(&link->peers[to], LETTER, message);
}

/* Closing by force is the only way to call off a send. */
void peer_disconnect(peer_t *peer) {
  ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                               .flags = UCP_EP_CLOSE_FLAG_FORCE};
  ucp_ep_h endpoint = peer->endpoint;
  peer->endpoint = NULL;
  void *request = endpoint ? ucx.ucp_ep_close_nbx(endpoint, &force) : NULL;
  for (stopwatch_t waited = {0}; stopwatch_read(&waited) < 10 * SECOND;
       ucx.ucp_worker_progress(peer->link->worker))
    if (TAILQ_EMPTY(&peer->sending) &&
        (!UCS_PTR_IS_PTR(request) || ucx.ucp_request_check_status(request) != UCS_INPROGRESS))
      break;
  if (UCS_PTR_IS_PTR(request))
    ucx.ucp_request_free(request);
}
