/* The FIFOs that carry sends and receives. */
#include "comm/shm/transport.h"

static char *payload_of(fifo_slot_t *slot) {
  return slot->bytes <= sizeof slot->small ? slot->small : slot->large;
}

void shm_push(shm_t *shm, int peer, host_transfer_t *send) {
  link_t *link = &shm->links[peer];
  if (link->sent == link->credit + FIFO_SLOTS)
    link->credit = atomic_load_explicit(&link->sending->consumed, memory_order_acquire);
  if (link->sent == link->credit + FIFO_SLOTS)
    return;
  fifo_slot_t *slot = fifo_slot(shm, link->sending, ++link->sent);
  size_t bytes = MIN(send->bytes - send->moved, shm->fragment_bytes);
  if (bytes) /* before the header, whose line the peer is polling */
    memcpy(bytes <= sizeof slot->small ? slot->small : slot->large, send->data + send->moved,
           bytes);
  slot->signature = send->signature;
  slot->tag = send->tag;
  slot->bytes = (uint32_t)bytes;
  atomic_store_explicit(&slot->number, link->sent, memory_order_release);
  eventcount_notify(link->wakeup);
  send->moved += bytes;
  send->is_pushed = send->moved == send->bytes;
}

static fifo_slot_t *next_from(const shm_t *shm, int peer) {
  return fifo_slot(shm, shm->links[peer].receiving, shm->links[peer].received + 1);
}

void shm_peek(shm_t *shm, int peer, fragment_t *out) {
  fifo_slot_t *slot = next_from(shm, peer);
  if (atomic_load_explicit(&slot->number, memory_order_acquire) > shm->links[peer].received)
    *out = (fragment_t){&slot->signature, slot->tag, payload_of(slot), slot->bytes};
}

void shm_pop(shm_t *shm, int peer, char *to, size_t whole) {
  link_t *link = &shm->links[peer];
  fifo_slot_t *slot = next_from(shm, peer);
  if (outgrows_cache(whole) && shm->streams_stores)
    shm->loops->copy_past_cache(to, payload_of(slot), slot->bytes);
  else if (slot->bytes)
    memcpy(to, payload_of(slot), slot->bytes);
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
  return shm_wait(shm, peer, &next_from(shm, peer)->number, link->received + 1,
                  &transfer->signature);
}
