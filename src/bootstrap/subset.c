/* Making a bootstrap of some ranks of another, with no help from the rest. The first of them makes
 * what they will share, and invites the others: in its slot of the parent, or through a channel.
 * None of it uses the parent's exchanges, which may have been abandoned. */
#include "base/hash.h"
#include "base/object.h"
#include "bootstrap/internal.h"
#include "bootstrap/net_exchange.h"

typedef union invitation_words {
  invitation_t invitation;
  uint64_t words[sizeof(invitation_t) / sizeof(uint64_t)];
} invitation_words_t;

typedef struct subset {
  galop_bootstrap_t *parent, *child;
  const int *ranks;
  uint64_t hash;      /* of the list; not 0 */
  channel_t *channel; /* for the invitation, if the parent has no slots */
} subset_t;

static galop_status_t find_own_place(const galop_bootstrap_t *parent, const int *ranks, int count,
                                     int *place) {
  bool is_listed[GALOP_MAX_RANKS] = {0};
  *place = -1;
  for (int i = 0; i < count; i++) {
    if (ranks[i] < 0 || ranks[i] >= parent->size)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no rank %d among %d", ranks[i], parent->size);
    if (is_listed[ranks[i]])
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "rank %d is listed twice", ranks[i]);
    is_listed[ranks[i]] = true;
    *place = ranks[i] == parent->rank ? i : *place;
  }
  if (*place < 0)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "rank %d is not in its own list", parent->rank);
  return GALOP_OK;
}

static galop_status_t invite(const subset_t *self, invitation_t invitation) {
  if (!self->channel) {
    exchange_slot_t *slot = &self->parent->slots[self->parent->rank];
    invitation_words_t flat = {invitation};
    for (size_t i = 0; i < LENGTH(flat.words); i++)
      atomic_store(&slot->invitation[i], flat.words[i]);
    atomic_store(&slot->invited, self->hash);
    return GALOP_OK;
  }
  message_t *message;
  GALOP_TRY(message_create(MESSAGE_DATA, &invitation, sizeof invitation, &message));
  for (int rank = 1; rank < self->child->size; rank++)
    channel_send(self->channel, self->child->root_ranks[rank], message);
  message_release(message);
  return GALOP_OK;
}

static bool read_slot(const subset_t *self, invitation_t *out) {
  const exchange_slot_t *slot = &self->parent->slots[self->ranks[0]];
  invitation_words_t flat;
  if (atomic_load(&slot->invited) != self->hash)
    return false;
  for (size_t i = 0; i < LENGTH(flat.words); i++)
    flat.words[i] = atomic_load(&slot->invitation[i]);
  *out = flat.invitation;
  return atomic_load(&slot->invited) == self->hash;
}

static galop_status_t await_in_slot(const subset_t *self, invitation_t *out) {
  galop_bootstrap_t *child = self->child;
  waiter_t waiter = waiter_start_polling(bootstrap_poller(child), NULL, true);
  peer_watch_t watch = {child, 0, .has_deadline = bootstrap_keeps_deadline(child)};
  while (!read_slot(self, out)) {
    if (!waiter_pause(&waiter))
      continue;
    GALOP_TRY(wait_check_cancelled());
    GALOP_TRY(bootstrap_check_present(self->parent, self->ranks[0]));
    galop_status_t status = peer_watch_check(&watch, waiter_elapsed(&waiter));
    if (status != GALOP_OK)
      return peer_watch_give_up(&watch, status);
  }
  return GALOP_OK;
}

static galop_status_t await_in_channel(const subset_t *self, invitation_t *out) {
  message_t *message;
  GALOP_TRY(net_receive(self->child, self->channel, 0, &message));
  bool is_whole = message_content_bytes(message) == sizeof *out;
  if (is_whole)
    memcpy(out, message_contents(message), sizeof *out);
  message_release(message);
  return is_whole ? GALOP_OK : GALOP_FAIL(GALOP_ERR_FORMAT, "an invitation is malformed");
}

/* Gives the child its shared state or its channel. */
static galop_status_t connect_child(subset_t *self) {
  galop_bootstrap_t *child = self->child;
  bool shares_memory = !bootstrap_spans_hosts(child);
  invitation_t invitation = {0};
  if (shares_memory)
    GALOP_TRY(bootstrap_check_size(child->size, GALOP_MAX_HOST_RANKS));
  if (!self->parent->slots)
    GALOP_TRY(channel_create(child->network, channel_id_of_hash(self->hash), &self->channel));
  if (child->rank == 0) {
    if (shares_memory)
      GALOP_TRY(region_create(shared_state_bytes(child->size), &child->region));
    invitation = (invitation_t){shares_memory ? 0 : channel_new_id(child->network),
                                region_export(child->region)};
    GALOP_TRY(invite(self, invitation));
  } else {
    GALOP_TRY((self->channel ? await_in_channel : await_in_slot)(self, &invitation));
    if (shares_memory)
      GALOP_TRY(region_import(&invitation.region, &child->region));
  }
  if (!shares_memory)
    return bootstrap_open_channel(child, invitation.id);
  bootstrap_use_shared_state(child, child->region->base);
  return GALOP_OK;
}

/* Until it has mapped the child's state, a rank can be seen to leave only in the parent. */
static galop_status_t check_invited(void *context) {
  const subset_t *self = context;
  for (int rank = 0; rank < self->child->size; rank++)
    if (!atomic_load(&self->child->slots[rank].round))
      GALOP_TRY(bootstrap_check_present(self->parent, self->ranks[rank]));
  return GALOP_OK;
}

static galop_status_t await_all(subset_t *self) {
  galop_bootstrap_t *child = self->child;
  if (!child->slots)
    return bootstrap_all_gather(child, NULL, 0, NULL);
  atomic_store(&child->slots[child->rank].round, ++child->round);
  for (int peer = 0; peer < child->size; peer++)
    eventcount_notify(bootstrap_wakeup(child, peer));
  for (int peer = 0; peer < child->size; peer++)
    GALOP_TRY(bootstrap_wait(child, peer, &child->slots[peer].round, 1, check_invited, self));
  return GALOP_OK;
}

static galop_status_t meet(subset_t *self) {
  galop_bootstrap_t *child = self->child;
  galop_status_t status = connect_child(self);
  object_discard(self->channel); /* before the next invitation with this list can come */
  if (status == GALOP_OK)
    status = await_all(self);
  if (self->parent->slots)
    atomic_store(&self->parent->slots[self->parent->rank].invited, 0);
  GALOP_TRY(bootstrap_abort_on(child, status));
  if (child->region)
    region_close_descriptor(child->region);
  return bootstrap_all_gather(child, NULL, 0,
                              NULL); /* or a rank could take that invitation again */
}

galop_status_t bootstrap_subset(galop_bootstrap_t *parent, const int *ranks, int count,
                                galop_bootstrap_t **out) {
  int place;
  subset_t self = {.parent = parent, .ranks = ranks, .hash = parent->id};
  GALOP_TRY(find_own_place(parent, ranks, count, &place));
  GALOP_TRY(bootstrap_new(place, count, parent->timeout_ns, &self.child));
  for (int i = 0; i < count; i++) {
    self.child->root_ranks[i] = parent->root_ranks[ranks[i]];
    self.hash = hash_mix(self.hash, (uint64_t)ranks[i]);
  }
  self.hash |= UINT64_C(1) << 63;
  bootstrap_set_root(self.child, parent->root);
  RETURN_OBJECT(meet(&self), self.child, out);
}
