/* The FIFOs that carry sends and receives. */
#include "comm/shm/transport.h"

static char *payload_of(fifo_slot_t *slot) {
  return slot->bytes <= sizeof slot->small ? slot->small : slot->large;
}

enum { SHORT_FRAGMENT_BYTES = 16384 };

static bool has_room(link_t *link) {
  if (link->sent == link->credit + FIFO_SLOTS)
    link->credit = atomic_load_explicit(&link->sending->consumed, memory_order_acquire);
  return link->sent < link->credit + FIFO_SLOTS;
}

/* Long fragments cost less for each byte, but the receiver can start only once one is whole. */
static size_t fragment_bytes_for(const shm_t *shm, size_t whole) {
  size_t share = round_up(whole / FIFO_SLOTS, SHORT_FRAGMENT_BYTES);
  return MIN(MAX(share, SHORT_FRAGMENT_BYTES), shm->fragment_bytes);
}

/* Takes the next slot's lines out of the peer's cache while this message is on its way, so that the
 * next one need not wait for that. They are written, since a burst of prefetches may be dropped. */
static void claim_next_slot(const shm_t *shm, const link_t *link, size_t bytes) {
  char *payload = fifo_slot(shm, link->sending, link->sent + 1)->large;
  for (size_t at = 0; at < bytes; at += CACHE_LINE)
    payload[at] = 0;
}

void shm_push(shm_t *shm, int peer, host_transfer_t *send) {
  link_t *link = &shm->links[peer];
  if (!has_room(link))
    return;
  fifo_slot_t *slot = fifo_slot(shm, link->sending, ++link->sent);
  size_t bytes = MIN(send->bytes - send->moved, fragment_bytes_for(shm, send->bytes));
  /* Before the header, whose line the peer is polling. */
  bool is_long = send->bytes > SHORT_FRAGMENT_BYTES;
  if (is_long && bytes >= LEAST_FILLED_BYTES)
    fill(&link->filler, slot->large, send->data + send->moved, bytes);
  else if (bytes)
    memcpy(bytes <= sizeof slot->small ? slot->small : slot->large, send->data + send->moved,
           bytes);
  slot->signature = send->signature;
  slot->tag = send->tag;
  slot->bytes = (uint32_t)bytes;
  atomic_store_explicit(&slot->number, link->sent, memory_order_release);
  eventcount_notify(link->wakeup);
  send->moved += bytes;
  send->is_pushed = send->moved == send->bytes;
  if (send->is_pushed && bytes > sizeof slot->small && !(is_long && link->filler.bypasses) &&
      has_room(link))
    claim_next_slot(shm, link, MIN(bytes, SHORT_FRAGMENT_BYTES));
}

static fifo_slot_t *next_from(const shm_t *shm, int peer) {
  return fifo_slot(shm, shm->links[peer].receiving, shm->links[peer].received + 1);
}

void shm_peek(shm_t *shm, int peer, fragment_t *out) {
  fifo_slot_t *slot = next_from(shm, peer);
  if (atomic_load_explicit(&slot->number, memory_order_acquire) > shm->links[peer].received)
    *out = (fragment_t){&slot->signature, slot->tag, payload_of(slot), slot->bytes};
}

void shm_copy_result(const shm_t *shm, char *to, const char *from, size_t bytes, size_t whole) {
  if (outgrows_cache(whole) && shm->streams_stores)
    shm->loops->copy_past_cache(to, from, bytes);
  else if (bytes)
    memcpy(to, from, bytes);
}

void shm_pop(shm_t *shm, int peer, char *to, size_t whole) {
  link_t *link = &shm->links[peer];
  fifo_slot_t *slot = next_from(shm, peer);
  shm_copy_result(shm, to, payload_of(slot), slot->bytes, whole);
  atomic_store_explicit(&link->receiving->consumed, ++link->received, memory_order_release);
  eventcount_notify(link->wakeup);
}

galop_status_t shm_await(shm_t *shm, int peer, const host_transfer_t *transfer) {
  const link_t *link = &shm->links[peer];
  if (transfer->sends)
    return link->sent < link->credit + FIFO_SLOTS
               ? GALOP_OK
               : shm_wait(shm, peer, &link->sending->consumed, link->sent + 1 - FIFO_SLOTS,
                          &transfer->signature);
  const fifo_slot_t *slot = next_from(shm, peer);
  GALOP_TRY(shm_wait(shm, peer, &slot->number, link->received + 1, &transfer->signature));
  /* Before the header is looked at, which the payload would otherwise wait for. */
  for (size_t at = 0; transfer->bytes > sizeof slot->small && at < MIN(transfer->bytes, 512);
       at += CACHE_LINE)
    __builtin_prefetch(slot->large + at);
  return GALOP_OK;
}
