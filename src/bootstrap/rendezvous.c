/* Making a root: for threads, or for ranks that have some way to all-gather. */
#include "base/host.h"
#include "base/object.h"
#include "bootstrap/internal.h"
#include "transport/ucx.h"

static galop_status_t create_root_region(int size, region_t **out) {
  GALOP_TRY(region_create(bootstrap_root_bytes(size), out));
  status_page_init((*out)->base, size, false);
  return GALOP_OK;
}

galop_status_t galop_bootstrap_create_threads(int size, double timeout, galop_bootstrap_t **out) {
  REQUIRE(out);
  int64_t timeout_ns;
  region_t *region;
  GALOP_TRY(bootstrap_check_size(size, GALOP_MAX_HOST_RANKS));
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  GALOP_TRY(create_root_region(size, &region));
  region_close_descriptor(region);
  galop_bootstrap_t *made[GALOP_MAX_HOST_RANKS] = {0};
  galop_status_t status = GALOP_OK;
  for (int rank = 0; rank < size && status == GALOP_OK; rank++)
    status = bootstrap_attach(region, 0, rank, timeout_ns, &made[rank]);
  for (int rank = 0; rank < size; rank++) {
    if (status == GALOP_OK)
      out[rank] = made[rank];
    else
      galop_release(made[rank]);
  }
  galop_release(region);
  return status;
}

typedef struct introduction {
  int rank, size;
  galop_all_gather_t *all_gather;
  void *context;
  hello_t all[GALOP_MAX_RANKS];
} introduction_t;

/* There is no status page yet, so a failure travels in the exchange and every rank returns it. */
static galop_status_t say_hello(introduction_t *ranks, galop_status_t status, region_t *region) {
  hello_t mine = {.rank = ranks->rank,
                  .status = status,
                  .version = GALOP_VERSION,
                  .address = host_address_here(),
                  .handle = region_export(region),
                  .session = bootstrap_worker_root() ? bootstrap_worker_root()->page->identity : 0};
  if (status != GALOP_OK)
    text_append(mine.message, sizeof mine.message, "%s", galop_error_message());
  GALOP_TRY(ranks->all_gather(ranks->context, &mine, sizeof mine, ranks->all));
  for (int rank = 0; rank < ranks->size; rank++) {
    const hello_t *theirs = &ranks->all[rank];
    if (theirs->rank != rank)
      return GALOP_FAIL(GALOP_ERR_MISMATCH, "the all-gather callback put rank %d in place %d",
                        theirs->rank, rank);
    GALOP_TRY(bootstrap_check_version(mine.rank, rank, theirs->version));
    if (theirs->status != GALOP_OK)
      return GALOP_FAIL(theirs->status, "rank %d: %.199s", rank, theirs->message);
  }
  return status;
}

static galop_status_t share_memory(introduction_t *ranks, int64_t timeout_ns, region_t **region,
                                   galop_bootstrap_t **bootstrap) {
  GALOP_TRY(bootstrap_check_size(ranks->size, GALOP_MAX_HOST_RANKS));
  galop_status_t status = *region ? GALOP_OK : region_import(&ranks->all[0].handle, region);
  if (status == GALOP_OK && ((status_page_t *)(*region)->base)->size != ranks->size)
    status = GALOP_FAIL(GALOP_ERR_MISMATCH, "it counts %d ranks, and rank 0 another number",
                        ranks->size);
  if (status == GALOP_OK)
    status = bootstrap_attach(*region, 0, ranks->rank, timeout_ns, bootstrap);
  if (status == GALOP_OK)
    bootstrap_note_process(*bootstrap);
  GALOP_TRY(say_hello(ranks, status, NULL));
  region_close_descriptor(*region);
  return GALOP_OK;
}

static galop_status_t swap_cards(introduction_t *ranks, transport_t *transport, card_t *cards) {
  GALOP_TRY(ranks->all_gather(ranks->context, &transport->card, sizeof *cards, cards));
  galop_status_t status = transport->begin(transport, ranks->rank, ranks->size, 0);
  for (int rank = 0; rank < ranks->size && status == GALOP_OK; rank++)
    status = transport->meet(transport, rank, 0, &cards[rank]);
  return say_hello(ranks, status, NULL);
}

static galop_status_t choose_address(introduction_t *ranks, struct sockaddr_storage *own) {
  struct sockaddr_storage *all = malloc((size_t)ranks->size * sizeof *all);
  galop_status_t status = say_hello(ranks, all ? ucx_find_own_address(own) : FAIL_MEMORY(), NULL);
  if (status == GALOP_OK)
    status = ranks->all_gather(ranks->context, own, sizeof *own, all);
  if (status == GALOP_OK)
    ucx_leave_loopback(own, all, ranks->size);
  free(all);
  return status;
}

static galop_status_t open_network(introduction_t *ranks, network_t **out) {
  struct sockaddr_storage own;
  transport_t *transport = NULL;
  GALOP_TRY(choose_address(ranks, &own));
  card_t *cards = malloc((size_t)ranks->size * sizeof *cards);
  galop_status_t status =
      say_hello(ranks, cards ? ucx_open((struct sockaddr *)&own, &transport) : FAIL_MEMORY(), NULL);
  if (transport && status == GALOP_OK)
    status = swap_cards(ranks, transport, cards);
  free(cards);
  if (transport && status != GALOP_OK)
    transport->close(transport);
  return status == GALOP_OK ? network_with_page(transport, out) : status;
}

static galop_status_t cross_hosts(introduction_t *ranks, int64_t timeout_ns,
                                  galop_bootstrap_t **out) {
  network_t *network;
  GALOP_TRY(open_network(ranks, &network));
  galop_status_t status = network_start_thread(network);
  if (status == GALOP_OK)
    status = bootstrap_join(network, timeout_ns, out);
  object_discard(network);
  return status;
}

static bool are_of_one_session(const introduction_t *ranks) {
  for (int rank = 0; rank < ranks->size; rank++)
    if (!ranks->all[rank].session || ranks->all[rank].session != ranks->all[0].session)
      return false;
  return true;
}

/* Whether they can do without a network. Workers need the root only until join_session, so for them
 * a host that $GALOP_HOST divides will do. */
static bool are_on_one_host(const introduction_t *ranks) {
  bool ignores_parts = are_of_one_session(ranks);
  const host_address_t *first = &ranks->all->address;
  for (int rank = 1; rank < ranks->size; rank++) {
    const host_address_t *other = &ranks->all[rank].address;
    bool is_known = first->processes != HOST_UNKNOWN && other->processes != HOST_UNKNOWN;
    if ((is_known ? first->processes != other->processes : first->name != other->name) ||
        (!ignores_parts && first->part != other->part))
      return false;
  }
  return true;
}

static galop_status_t introduce(introduction_t *ranks, bool may_span, int64_t timeout_ns,
                                region_t **region, galop_bootstrap_t **out) {
  galop_status_t status = ranks->rank == 0 ? create_root_region(ranks->size, region) : GALOP_OK;
  GALOP_TRY(say_hello(ranks, status, *region));
  return may_span && !are_on_one_host(ranks) ? cross_hosts(ranks, timeout_ns, out)
                                             : share_memory(ranks, timeout_ns, region, out);
}

/* A session's workers get a bootstrap with its root, which then fails and recovers with it. */
static galop_status_t join_session(galop_bootstrap_t **bootstrap) {
  galop_bootstrap_t *root = *bootstrap;
  GALOP_TRY(bootstrap_split(root, 0, 0, bootstrap));
  galop_release(root);
  return GALOP_OK;
}

galop_status_t bootstrap_introduce(int rank, int size, galop_all_gather_t *all_gather,
                                   void *context, bool may_span, double timeout,
                                   galop_bootstrap_t **out) {
  int64_t timeout_ns;
  GALOP_TRY(bootstrap_check_size(size, may_span ? GALOP_MAX_RANKS : GALOP_MAX_HOST_RANKS));
  REQUIRE(rank >= 0 && rank < size && out);
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  /* Not allocated: a rank that failed before the first exchange would strand the others in it. */
  introduction_t ranks = {.rank = rank, .size = size, .all_gather = all_gather, .context = context};
  region_t *region = NULL;
  galop_bootstrap_t *bootstrap = NULL;
  galop_status_t status = introduce(&ranks, may_span, timeout_ns, &region, &bootstrap);
  if (status == GALOP_OK && are_of_one_session(&ranks))
    status = join_session(&bootstrap);
  galop_release(region);
  RETURN_OBJECT(status, bootstrap, out);
}

typedef struct callback {
  galop_all_gather_t *all_gather;
  void *context;
} callback_t;

static galop_status_t call_back(void *context, const void *send, size_t bytes, void *recv) {
  const callback_t *callback = context;
  error_clear();
  if (callback->all_gather(callback->context, send, bytes, recv) == GALOP_OK)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_FUNCTION, "the all-gather callback failed. %s",
                    galop_error_message());
}

galop_status_t galop_bootstrap_create(int rank, int size, galop_all_gather_t *all_gather,
                                      void *context, double timeout, galop_bootstrap_t **out) {
  REQUIRE(all_gather);
  return bootstrap_introduce(rank, size, call_back, &(callback_t){all_gather, context}, true,
                             timeout, out);
}
