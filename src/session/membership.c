#include "session/membership.h"

#include "base/object.h"
#include "session/admission.h"
#include "session/launcher.h"
#include "session/settings.h"
#include "transport/ucx.h"

#include <string.h>
#include <unistd.h>

/* What a worker is told of its session. */
typedef struct placement {
  int rank, size, groups;
  int device_id; /* negative for the default */
  DLDeviceType device_type;
  char backend[sizeof((settings_t *)0)->backend];
  int64_t timeout_ns;
  uint64_t identity; /* of the status page */
  uint32_t epoch;
  operand_t lost_registers; /* these two are as in worker_slot_t */
  uint64_t start_position;
} placement_t;

/* Takes over `transport` and `members`, even on failure. */
static galop_status_t open_relay(transport_t *transport, member_t *members,
                                 const placement_t *place, relay_t **out) {
  galop_status_t status =
      transport->begin(transport, place->rank, place->size, members[place->rank].generation);
  for (int rank = 0; rank < place->size && status == GALOP_OK; rank++)
    status = transport->meet(transport, rank, members[rank].generation, &members[rank].card);
  if (status == GALOP_OK)
    return relay_open_among(transport, members, place->timeout_ns, out);
  transport->close(transport);
  free(members);
  return status;
}

/* A worker that cannot be told is found lost later, as any other. */
static void tell_place(const relay_t *relay, int rank, int fd) {
  const settings_t *settings = &relay->control->settings;
  const worker_slot_t *slot = &relay->control->slots[rank];
  const int64_t patience_ns = 10 * SECOND;
  placement_t place;
  memset(&place, 0, sizeof place);
  place.rank = rank;
  place.size = relay->size;
  place.groups = settings->groups;
  place.device_id = settings->device_ids[rank];
  place.device_type = settings->device_type;
  memcpy(place.backend, settings->backend, sizeof place.backend);
  place.timeout_ns = settings->timeout_ns;
  place.identity = relay->network->page->identity;
  place.epoch = relay->network->epoch;
  place.lost_registers = slot->lost_registers;
  place.start_position = slot->start_position;
  if (socket_send(fd, &place, sizeof place, patience_ns) == GALOP_OK)
    socket_send(fd, relay->members, (size_t)relay->size * sizeof(member_t), patience_ns);
}

/* Gives the workers of each host consecutive ranks, hosts being in the order that they came. */
static void order_by_host(member_t *members, int *fds, int size) {
  for (int placed = 1; placed < size; placed++)
    for (int next = placed; next < size; next++) {
      if (!host_is_shared(&members[placed - 1].address, &members[next].address))
        continue;
      member_t member = members[next];
      int fd = fds[next];
      memmove(members + placed + 1, members + placed, (size_t)(next - placed) * sizeof member);
      memmove(fds + placed + 1, fds + placed, (size_t)(next - placed) * sizeof fd);
      members[placed] = member;
      fds[placed] = fd;
      break;
    }
}

static galop_status_t gather(lobby_t *lobby, const settings_t *settings, int *fds, relay_t **out) {
  transport_t *transport;
  GALOP_TRY(ucx_open(lobby_address(lobby), &transport));
  placement_t place = {.size = settings->workers, .timeout_ns = settings->timeout_ns};
  member_t *members = calloc((size_t)place.size, sizeof *members);
  galop_status_t status =
      members ? lobby_take(lobby, place.size - 1, place.timeout_ns, members + 1, fds + 1)
              : FAIL_MEMORY();
  if (status != GALOP_OK) {
    transport->close(transport);
    free(members);
    return status;
  }
  members->address = host_address_here();
  members->card = transport->card;
  order_by_host(members, fds, place.size);
  return open_relay(transport, members, &place, out);
}

galop_status_t members_convene(const galop_session_options_t *options, relay_t **out) {
  settings_t settings;
  lobby_t *lobby;
  int fds[GALOP_MAX_RANKS];
  memset(fds, -1, sizeof fds);
  GALOP_TRY(settings_choose_for_network(options, &settings));
  GALOP_TRY(lobby_open(options->address, options->secret, &lobby));
  galop_status_t status = gather(lobby, &settings, fds, out);
  if (status == GALOP_OK) {
    (*out)->control->settings = settings;
    (*out)->lobby = galop_retain(lobby);
  }
  for (int rank = 1; rank < settings.workers && fds[rank] >= 0; rank++) {
    if (status == GALOP_OK)
      tell_place(*out, rank, fds[rank]);
    close(fds[rank]);
  }
  object_discard(lobby);
  return status;
}

void members_cut_lost(relay_t *relay) {
  network_t *network = relay->network;
  const status_page_t *page = network->page;
  for (int rank = 1; rank < relay->size; rank++)
    network_ask(network, rank);
  for (int rank = 1; rank < relay->size; rank++) {
    bool is_named = status_page_has_death(page) && page->death.rank == rank;
    if (!is_named && !network_finds_silent(network, rank, relay->control->settings.timeout_ns))
      continue;
    network_cut(network, rank);
    for (waiter_t waiter = waiter_start_polling(&network->poller, NULL, true);
         !atomic_load(&relay->control->slots[rank].is_dead) && waiter_elapsed(&waiter) < SECOND;)
      waiter_pause(&waiter);
  }
}

galop_status_t members_replace(relay_t *relay, int rank) {
  network_t *network = relay->network;
  member_news_t news = {.rank = rank};
  int fd;
  GALOP_TRY(lobby_take(relay->lobby, 1, relay->control->settings.timeout_ns, &news.member, &fd));
  news.member.generation = relay->members[rank].generation + 1;
  pthread_mutex_lock(&network->lock);
  network_start_epoch(network);
  /* The old rank is still marked as gone, so the new one is spared this. */
  network_post(network, ALL_OTHER_RANKS, MESSAGE_MEMBER, &news, sizeof news);
  relay_note_member(relay, &news);
  pthread_mutex_unlock(&network->lock);
  tell_place(relay, rank, fd);
  close(fd);
  return GALOP_OK;
}

/* A spare worker may wait for as long as the session lasts. */
static galop_status_t hear_place(int fd, const card_t *card, int64_t timeout_ns, placement_t *place,
                                 member_t **members) {
  member_t own;
  memset(&own, 0, sizeof own);
  own.address = host_address_here();
  own.card = *card;
  GALOP_TRY(socket_send(fd, &own, sizeof own, timeout_ns));
  galop_status_t status = socket_receive(fd, place, sizeof *place, INT64_MAX);
  if (status == GALOP_ERR_PEER_LOST)
    return GALOP_OK;
  GALOP_TRY(status);
  if (place->size > GALOP_MAX_RANKS || place->rank < 1 || place->rank >= place->size)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "the controller's answer is malformed");
  place->backend[sizeof place->backend - 1] = 0;
  size_t bytes = (size_t)place->size * sizeof own;
  return (*members = malloc(bytes)) ? socket_receive(fd, *members, bytes, timeout_ns)
                                    : FAIL_MEMORY();
}

/* Leaves `*out` NULL if the controller ends with no use for this worker. */
static galop_status_t take_place(int fd, int64_t timeout_ns, placement_t *place, relay_t **out) {
  struct sockaddr_storage local = {0};
  transport_t *transport;
  member_t *members = NULL;
  getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local});
  GALOP_TRY(ucx_open((struct sockaddr *)&local, &transport));
  galop_status_t status = hear_place(fd, &transport->card, timeout_ns, place, &members);
  if (status == GALOP_OK && members)
    return open_relay(transport, members, place, out);
  transport->close(transport);
  free(members);
  return status;
}

static galop_status_t settle_in(relay_t *relay, const placement_t *place) {
  network_t *network = relay->network;
  worker_slot_t *slot = &relay->control->slots[relay->rank];
  network->page->identity = place->identity;
  network->epoch = place->epoch;
  slot->start_position = place->start_position;
  slot->lost_registers = place->lost_registers;
  if (place->start_position) {
    relay->shipping.validator.registers = place->lost_registers;
    atomic_store(&relay->position, place->start_position);
    atomic_store(&network->page->ranks[relay->rank].position, place->start_position);
  }
  galop_session_options_t options = {.workers = place->size,
                                     .groups = place->groups,
                                     .mode = GALOP_MODE_NETWORK,
                                     .device_type = place->device_type,
                                     .backend = place->backend,
                                     .timeout = to_seconds(place->timeout_ns)};
  galop_status_t status =
      settings_adopt(&options, place->device_id < 0 ? NULL : &place->device_id, relay);
  if (status != GALOP_OK)
    relay_give_up(relay);
  return status;
}

galop_status_t galop_worker_join(const char *address, const char *secret, double timeout) {
  int64_t timeout_ns;
  int fd;
  placement_t place = {0};
  relay_t *relay = NULL;
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  GALOP_TRY(secret_choose(secret, &secret));
  GALOP_TRY(ucx_check());
  GALOP_TRY(admission_seek(address, secret, timeout_ns, &fd));
  galop_status_t status = take_place(fd, timeout_ns, &place, &relay);
  close(fd);
  if (relay && (status = settle_in(relay, &place)) == GALOP_OK)
    status = serve_as_rank(relay);
  object_discard(relay);
  return status;
}
