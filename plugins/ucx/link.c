/* A link's life, and the comings and goings of its peers. */
#include "peer.h"

#include <sys/random.h>

void link_cut(link_t *link, int rank) {
  peer_t *peer = &link->peers[rank];
  peer->is_gone = peer->has_failed = link->has_news = true;
  peer_disconnect(peer);
  atomic_store(&link->transport.delivered[rank], UINT64_MAX);
}

/* What UCX's callbacks may not do themselves. */
static void look_at(peer_t *peer) {
  if (peer->has_left && !peer->is_gone) {
    peer_post(peer, FAREWELL_HEARD, NULL);
    peer->is_gone = true;
  }
  if (peer->received && peer->address && !peer->endpoint && !peer->has_failed &&
      peer->heard_generation == peer->generation)
    peer_connect(peer); /* so that its end is noticed */
  if (peer->has_failed && (peer->endpoint || !peer->is_gone))
    link_cut(peer->link, rank_of(peer));
}

/* Gives the empty message of a rank that is gone, once it can touch no memory that was lent. */
static galop_status_t take_news(link_t *link, message_t **out) {
  link->has_news = false;
  for (peer_t *peer = link->peers; peer < link->peers + link->transport.size; peer++) {
    look_at(peer);
    if (!peer->is_gone || peer->is_reported_gone)
      continue;
    link->has_news = true;
    if (link->ready || !TAILQ_EMPTY(&peer->sending))
      continue;
    if (!(*out = message_new(NULL, 0)))
      return FAIL_MEMORY();
    (*out)->from = rank_of(peer);
    (*out)->is_loss = !peer->has_left;
    peer->is_reported_gone = true;
    atomic_store(&link->transport.delivered[rank_of(peer)], UINT64_MAX);
    break;
  }
  return GALOP_OK;
}

galop_status_t link_receive(link_t *link, message_t **out) {
  if (!link->ready)
    ucx.ucp_worker_progress(link->worker);
  if (link->lacks_memory)
    return FAIL_MEMORY();
  if (!link->ready)
    return link->has_news ? take_news(link, out) : GALOP_OK;
  *out = link->ready;
  if (!(link->ready = (*out)->next))
    link->ready_end = &link->ready;
  (*out)->next = NULL;
  return GALOP_OK;
}

galop_status_t link_meet(link_t *link, int rank, uint32_t generation, const card_t *card) {
  peer_t *peer = &link->peers[rank];
  if (!peer->address && !(peer->address = malloc(sizeof *peer->address)))
    return FAIL_MEMORY();
  peer_disconnect(peer);
  memcpy(peer->address, card, sizeof *card);
  peer->generation = generation;
  peer->sent = 0;
  peer->has_failed = peer->has_left = peer->is_gone = peer->is_reported_gone = false;
  if (generation > peer->heard_generation) {
    peer->heard_generation = generation;
    peer->received = 0;
  }
  atomic_store(&link->transport.delivered[rank], 0);
  return GALOP_OK;
}

galop_status_t link_begin(link_t *link, int rank, int size, uint32_t generation) {
  link->peers = calloc((size_t)size, sizeof *link->peers);
  link->transport.delivered = calloc((size_t)size, sizeof *link->transport.delivered);
  if (!link->peers || !link->transport.delivered)
    return FAIL_MEMORY();
  for (peer_t *peer = link->peers; peer < link->peers + size; peer++) {
    peer->link = link;
    TAILQ_INIT(&peer->sending);
    TAILQ_INIT(&peer->arriving);
  }
  link->transport.rank = rank;
  link->transport.size = size;
  link->generation = generation;
  return GALOP_OK;
}

static galop_status_t write_card(link_t *link) {
  address_t own = {0};
  ucp_address_t *address;
  size_t bytes;
  if (getentropy(own.key, sizeof own.key) != 0)
    return GALOP_FAIL(GALOP_ERR_SYSTEM, "cannot draw a key: %s", strerror(errno));
  TRY_UCX(ucp_worker_get_address, link->worker, &address, &bytes);
  memcpy(own.of_worker, address, MIN(bytes, sizeof own.of_worker));
  ucx.ucp_worker_release_address(link->worker, address);
  memcpy(&link->transport.card, &own, sizeof own);
  return bytes <= sizeof own.of_worker
             ? GALOP_OK
             : GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                          "UCX's address takes %zu bytes: name fewer UCX_NET_DEVICES", bytes);
}

galop_status_t link_open(link_t *link, const char *interface) {
  link->ready_end = &link->ready;
  GALOP_TRY(library_start(interface, &link->context));
  ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                    .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  TRY_UCX(ucp_worker_create, link->context, &parameters, &link->worker);
  ucp_am_handler_param_t handler = {
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                    UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .flags = UCP_AM_FLAG_WHOLE_MSG,
      .cb = link_on_arrival,
      .arg = link};
  TRY_UCX(ucp_worker_set_am_recv_handler, link->worker, &handler);
  return write_card(link);
}

static bool awaits_answer(const link_t *link) {
  for (int rank = 0; rank < link->transport.size; rank++) {
    const peer_t *peer = &link->peers[rank];
    if (peer->endpoint && !peer->is_gone && !peer->has_heard_farewell)
      return true;
  }
  return false;
}

/* A connection that is closed too early is reset, which drops what was still on its way. */
static void say_farewell(link_t *link) {
  for (int rank = 0; rank < link->transport.size; rank++)
    if (link->peers[rank].endpoint && !link->peers[rank].is_gone)
      peer_post(&link->peers[rank], FAREWELL, NULL);
  int64_t patience_ns = link->transport.doubtful ? SECOND / 2 : 10 * SECOND;
  for (stopwatch_t waited = {0}; awaits_answer(link) && stopwatch_read(&waited) < patience_ns;) {
    message_t *message = NULL;
    link_receive(link, &message);
    message_release(message);
    if (!message)
      nanosleep(&(struct timespec){.tv_nsec = MIN(waited.elapsed_ns / 8, MILLISECOND)}, NULL);
  }
}

static void drop_transfers(struct transfers *list) {
  for (transfer_t *each = TAILQ_FIRST(list), *next; each; each = next) {
    next = TAILQ_NEXT(each, in_order);
    end_transfer(list, each);
  }
}

void link_close(link_t *link) {
  int size = link->peers ? link->transport.size : 0;
  link->transport.offer = NULL;
  if (size)
    say_farewell(link);
  for (int rank = 0; rank < size; rank++)
    link_cut(link, rank);
  if (link->worker)
    ucx.ucp_worker_destroy(link->worker);
  if (link->context)
    ucx.ucp_cleanup(link->context);
  for (int rank = 0; rank < size; rank++) {
    drop_transfers(&link->peers[rank].sending);
    drop_transfers(&link->peers[rank].arriving);
    free(link->peers[rank].address);
  }
  message_release_chain(link->ready);
  free(link->peers);
  link->ready = NULL;
  link->peers = NULL;
  link->worker = NULL;
  link->context = NULL;
}
