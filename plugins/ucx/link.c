#include "link.h"

#include "base/error.h"
#include "base/wait.h"

#include <sched.h>
#include <string.h>
#include <sys/random.h>

/* What a card holds. */
typedef struct address {
  uint64_t key[2];
  char of_worker[sizeof(card_t) - 2 * sizeof(uint64_t)];
} address_t;

enum { LETTER, FAREWELL, FAREWELL_HEARD };

typedef struct envelope {
  uint64_t key[2];
  int32_t from;
  uint32_t generation, number, kind;
} envelope_t;

/* A message on its way in or out. */
typedef struct transfer {
  TAILQ_ENTRY(transfer) in_order;
  struct peer *peer;
  message_t *message; /* NULL unless it is a letter */
  bool is_done;
  envelope_t envelope;
  char head[MESSAGE_HEAD_BYTES]; /* of one that lends the rest */
} transfer_t;

TAILQ_HEAD(transfers, transfer);

typedef struct peer {
  link_t *link;
  address_t *address; /* NULL until it is met */
  ucp_ep_h endpoint;
  uint32_t generation, sent;
  uint32_t heard_generation, received;
  struct transfers sending, arriving;
  bool has_failed, has_left, has_heard_farewell;
  bool is_gone, is_reported_gone;
} peer_t;

static buffer_cache_t cache;

static int rank_of(const peer_t *peer) {
  return (int)(peer - peer->link->peers);
}

static void end_transfer(struct transfers *list, transfer_t *transfer) {
  TAILQ_REMOVE(list, transfer, in_order);
  message_release(transfer->message);
  free(transfer);
}

static void note_failure(void *context, ucp_ep_h endpoint, ucs_status_t status) {
  peer_t *peer = context;
  if (endpoint == peer->endpoint)
    peer->has_failed = peer->link->has_news = true;
}

static galop_status_t connect_to(peer_t *peer) {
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

/* A rank that cannot be reached is no failure here: it is reported as lost. */
static galop_status_t post(peer_t *peer, uint32_t kind, message_t *message) {
  const link_t *link = peer->link;
  if (peer->has_failed || (!peer->endpoint && (!peer->address || connect_to(peer) != GALOP_OK)))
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
  return link->peers[to].is_gone ? GALOP_OK : post(&link->peers[to], LETTER, message);
}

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

static ucs_status_t on_arrival(void *context, const void *header, size_t header_bytes, void *data,
                               size_t bytes, const ucp_am_recv_param_t *how) {
  link_t *link = context;
  envelope_t envelope = {0};
  memcpy(&envelope, header, MIN(header_bytes, sizeof envelope));
  peer_t *peer = header_bytes >= sizeof envelope ? find_sender(link, &envelope) : NULL;
  if (!peer)
    return UCS_OK;
  size_t head_bytes = header_bytes - sizeof envelope;
  bool is_letter = envelope.kind == LETTER;
  bool is_remote = is_letter && (how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
  message_t *message = is_letter ? message_new(&cache, head_bytes + bytes) : NULL;
  if (is_letter && !message) {
    link->lacks_memory = true;
    return UCS_OK;
  }
  char *body =
      is_letter ? mempcpy(message->data, (const envelope_t *)header + 1, head_bytes) : NULL;
  if (is_letter && !is_remote)
    memcpy(body, data, bytes);
  if (!is_remote && envelope.number == peer->received && TAILQ_EMPTY(&peer->arriving)) {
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

/* Closing by force is the only way to call off a send. */
static void disconnect(peer_t *peer) {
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

void link_cut(link_t *link, int rank) {
  peer_t *peer = &link->peers[rank];
  peer->is_gone = peer->has_failed = link->has_news = true;
  disconnect(peer);
  atomic_store(&link->transport.delivered[rank], UINT64_MAX);
}

/* What UCX's callbacks may not do themselves. */
static void look_at(peer_t *peer) {
  if (peer->has_left && !peer->is_gone) {
    post(peer, FAREWELL_HEARD, NULL);
    peer->is_gone = true;
  }
  if (peer->received && peer->address && !peer->endpoint && !peer->has_failed &&
      peer->heard_generation == peer->generation)
    connect_to(peer); /* so that its end is noticed */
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
  disconnect(peer);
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

/* A variable that the user has set stands. */
static galop_status_t set_default(ucp_config_t *config, const char *variable, const char *value) {
  const char *name = variable + strlen("UCX_");
  if (ucx.minor < 15 && strncmp(name, "TCP_", strlen("TCP_")) == 0)
    name += strlen("TCP_");
  return getenv(variable) ? GALOP_OK
                          : ucx_status(ucx.ucp_config_modify(config, name, value), variable);
}

/* Over TCP a whole fragment goes in one write, from where it lies. That is as fast as a bare
 * socket, and needs none of UCX's remote writes, which anyone who connects could use. */
static galop_status_t configure(ucp_config_t *config, const char *interface) {
  GALOP_TRY(set_default(config, "UCX_TCP_PUT_ENABLE", "n"));
  GALOP_TRY(set_default(config, "UCX_TCP_RX_SEG_SIZE", "264k"));
  GALOP_TRY(set_default(config, "UCX_RNDV_THRESH", "inf"));
  GALOP_TRY(set_default(config, "UCX_ZCOPY_THRESH", "4k"));
  if (!interface)
    return GALOP_OK;
  GALOP_TRY(set_default(config, "UCX_TLS", "tcp"));
  return set_default(config, "UCX_NET_DEVICES", interface);
}

static galop_status_t start_ucx(link_t *link, const char *interface) {
  ucp_config_t *config;
  TRY_UCX(ucp_config_read, NULL, NULL, &config);
  galop_status_t status = configure(config, interface);
  ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_AM};
  if (status == GALOP_OK)
    status =
        ucx_status(ucx.ucp_init_version(ucx.major, ucx.minor, &parameters, config, &link->context),
                   "ucp_init");
  ucx.ucp_config_release(config);
  return status;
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
  GALOP_TRY(start_ucx(link, interface));
  ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                    .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  TRY_UCX(ucp_worker_create, link->context, &parameters, &link->worker);
  ucp_am_handler_param_t handler = {
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                    UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .flags = UCP_AM_FLAG_WHOLE_MSG,
      .cb = on_arrival,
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
      post(&link->peers[rank], FAREWELL, NULL);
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
  if (link->worker) {
    say_farewell(link);
    for (int rank = 0; rank < size; rank++)
      link_cut(link, rank);
    ucx.ucp_worker_destroy(link->worker);
  }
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
