#include "session/relay.h"

#include "base/object.h"
#include "transport/mpi.h"

#define SHORTEST_REST_NS MILLISECOND

static relay_t *relay_of(listener_t *listener) {
  return (relay_t *)((char *)listener - offsetof(relay_t, listener));
}

static bool speak(listener_t *listener) {
  relay_t *relay = relay_of(listener);
  return relay->rank == 0 ? shipping_send(relay) : reports_send(relay);
}

static void start_closing(relay_t *relay, int64_t grace_ns) {
  atomic_store(&relay->grace_ns, grace_ns);
  atomic_store(&relay->control->closing, true);
  eventcount_wake(&relay->control->ring.wakeup);
}

void relay_note_member(relay_t *relay, const member_news_t *news) {
  int rank = (int)news->rank;
  relay->members[rank] = news->member;
  network_replace(relay->network, rank, news->member.generation, &news->member.card);
  hosts_assign(relay->network, &relay->members->address, sizeof *relay->members);
  atomic_store(&relay->control->slots[rank].timeout_ns, 0);
  atomic_store(&relay->control->slots[rank].is_dead, false);
}

static bool is_news_of_member(const relay_t *relay, message_t *message) {
  const member_news_t *news = (const member_news_t *)message_contents(message);
  return relay->members && message->from == 0 && message_content_bytes(message) == sizeof *news &&
         news->rank > 0 && news->rank < relay->size && news->rank != relay->rank;
}

static bool receive(listener_t *listener, message_t *message) {
  relay_t *relay = relay_of(listener);
  const void *contents = message_contents(message);
  size_t bytes = message_content_bytes(message);
  uint32_t kind = message_header(message)->kind;
  if (kind == MESSAGE_COMMANDS || kind == MESSAGE_HOST_COMMANDS)
    return shipping_receive(relay, message);
  if (kind == MESSAGE_PROGRESS)
    return reports_receive(relay, message);
  if (kind == MESSAGE_REQUEST && bytes == sizeof(request_t))
    control_post_request(relay->control, relay->rank, contents, atomic_load(&relay->position));
  else if (kind == MESSAGE_DECLINED && bytes == 2 * sizeof(uint64_t))
    slot_note_declined(&relay->control->slots[message->from], contents);
  else if (kind == MESSAGE_CLOSE && bytes == sizeof(int64_t))
    start_closing(relay, *(const int64_t *)contents);
  else if (kind == MESSAGE_STOPPED && bytes == 0)
    atomic_store(&relay->stopped[message->from], true);
  else if (kind == MESSAGE_MEMBER && is_news_of_member(relay, message))
    relay_note_member(relay, contents);
  else if (kind == MESSAGE_CHANGED && bytes == 0)
    atomic_store(&relay->control->has_changed_weight, true);
  else
    return false;
  eventcount_notify(&relay->control->controller_wakeup);
  return true;
}

static void rank_left(listener_t *listener, int rank) {
  relay_t *relay = relay_of(listener);
  bool is_lost = atomic_load(&relay->network->page->ranks[rank].is_lost);
  atomic_store(&relay->control->slots[rank].is_dead, relay->lobby != NULL);
  /* Between two workers, only a broken connection is news to the controller. */
  if (atomic_load(&relay->control->closing) || (rank != 0 && relay->rank != 0 && !is_lost))
    return;
  char text[MESSAGE_BYTES] = "";
  text_append(text, sizeof text, "%s %d %s", rank ? "worker" : "the controller on rank", rank,
              is_lost ? "has ended, or its host cannot be reached"
                      : "has exited in the middle of the session");
  label_t activity = status_page_activity(relay->network->page, rank);
  if (rank && *activity.text)
    text_append(text, sizeof text, "; its latest call was '%s'", activity.text);
  status_page_raise_death(relay->network->page, rank, text);
  if (rank == 0)
    start_closing(relay, SECOND / 2);
  eventcount_wake(&relay->control->controller_wakeup);
}

void relay_note_forwarding(relay_t *relay) {
  bool was_resting = relay_rest_ns(relay) > SHORTEST_REST_NS;
  atomic_store(&relay->forwarded_at_ns, clock_ns());
  if (was_resting)
    eventcount_notify(&relay->control->controller_wakeup);
}

/* As any waiter, it oversleeps by a few percent of the time that things have been quiet. */
int64_t relay_rest_ns(const relay_t *relay) {
  int64_t quiet_ns = clock_ns() - atomic_load(&relay->forwarded_at_ns);
  return MIN(MAX(quiet_ns / 32, SHORTEST_REST_NS), POLLING_PERIOD_NS);
}

void relay_give_up(relay_t *relay) {
  char text[MESSAGE_BYTES] = "";
  text_append(text, sizeof text, "worker %d: %s", relay->rank, galop_error_message());
  status_page_raise_death(relay->network->page, relay->rank, text);
  network_flush(relay->network);
}

void relay_say(relay_t *relay, int to, uint32_t kind, const void *contents, size_t bytes) {
  pthread_mutex_lock(&relay->network->lock);
  network_tell_failures(relay->network);
  network_post(relay->network, to, kind, contents, bytes);
  pthread_mutex_unlock(&relay->network->lock);
}

static void destroy_relay(void *self) {
  relay_t *relay = self;
  if (relay->network) { /* a communicator that a function has kept may outlive the session */
    pthread_mutex_lock(&relay->network->lock);
    relay->network->listener = NULL;
    pthread_mutex_unlock(&relay->network->lock);
  }
  galop_release(relay->lobby);
  free(relay->members);
  galop_release(relay->copies);
  galop_release(relay->bootstrap);
  galop_release(relay->network);
  galop_release(relay->region);
}

static galop_status_t make_control(relay_t *relay, const transport_t *transport) {
  if (!transport->any_thread)
    return GALOP_FAIL(GALOP_ERR_STATE,
                      "a session needs MPI initialized with MPI_THREAD_SERIALIZED or more");
  GALOP_TRY(region_create(sizeof(control_t) + status_page_bytes(transport->size), &relay->region));
  region_close_descriptor(relay->region);
  relay->control = relay->region->base;
  status_page_init(control_status_page(relay->control), transport->size, true);
  relay->rank = transport->rank;
  relay->size = transport->size;
  relay->listener = (listener_t){receive, speak, rank_left};
  atomic_init(&relay->position, RING_START);
  return GALOP_OK;
}

static galop_status_t connect_ranks(relay_t *relay, transport_t *transport, int64_t timeout_ns) {
  galop_status_t status = make_control(relay, transport);
  if (status != GALOP_OK) {
    transport->close(transport);
    return status;
  }
  GALOP_TRY(network_create(transport, relay->region, control_status_page(relay->control),
                           &relay->listener, &relay->network));
  if (relay->members) {
    hosts_assign(relay->network, &relay->members->address, sizeof *relay->members);
    /* Its channels' ids must differ from those that earlier holders of the rank made. */
    relay->network->channels_made = (uint64_t)relay->members[relay->rank].generation << 32;
  }
  GALOP_TRY((relay->members ? bootstrap_over : bootstrap_join)(relay->network, timeout_ns,
                                                               &relay->bootstrap));
  return channel_create(relay->network, relay->bootstrap->id + CHANNEL_COPIES, &relay->copies);
}

galop_status_t relay_open_among(transport_t *transport, member_t *members, int64_t timeout_ns,
                                relay_t **out) {
  static const galop_class_t relay_class = {"relay", destroy_relay};
  relay_t *relay = object_new(&relay_class, sizeof *relay);
  if (!relay) {
    transport->close(transport);
    free(members);
    return FAIL_MEMORY();
  }
  relay->members = members;
  RETURN_OBJECT(connect_ranks(relay, transport, timeout_ns), relay, out);
}

galop_status_t relay_open_mpi(const void *mpi_comm, int64_t timeout_ns, relay_t **out) {
  transport_t *transport;
  GALOP_TRY(mpi_open(mpi_comm, timeout_ns, &transport));
  return relay_open_among(transport, NULL, timeout_ns, out);
}
