/* Send and receive. */
#include "comm/shm/transport.h"

galop_status_t shm_await_room(shm_t *shm, int peer, unsigned depth, const signature_t *signature) {
  link_t *link = &shm->links[peer];
  if (link->sent < link->credit + depth)
    return GALOP_OK;
  GALOP_TRY(shm_wait(shm, peer, &link->sending->consumed, link->sent + 1 - depth, signature));
  link->credit = atomic_load_explicit(&link->sending->consumed, memory_order_acquire);
  return GALOP_OK;
}

galop_status_t shm_send(shm_t *shm, const collective_t *c, int peer) {
  link_t *link = &shm->links[peer];
  size_t done = 0;
  do {
    GALOP_TRY(shm_await_room(shm, peer, QUEUE_SLOTS, &c->signature));
    slot_t *slot = queue_slot(shm, link->sending, ++link->sent);
    size_t bytes = MIN(c->send_bytes - done, shm->queue_slot_bytes);
    if (bytes)
      memcpy(slot_payload(slot, bytes), c->send + done, bytes);
    slot_publish(slot, link->sent, &c->signature, link->wakeup);
    done += bytes;
  } while (done < c->send_bytes);
  return GALOP_OK;
}

galop_status_t shm_await_message(shm_t *shm, int peer, const signature_t *signature) {
  const link_t *link = &shm->links[peer];
  const slot_t *slot = queue_slot(shm, link->receiving, link->received + 1);
  GALOP_TRY(shm_wait(shm, peer, &slot->number, link->received + 1, signature));
  return check_sent(bootstrap_name(shm->bootstrap, shm->rank), signature, signature->root,
                    &slot->signature);
}

galop_status_t shm_recv(shm_t *shm, const collective_t *c, int peer) {
  link_t *link = &shm->links[peer];
  size_t done = 0;
  do {
    GALOP_TRY(shm_await_message(shm, peer, &c->signature));
    slot_t *slot = queue_slot(shm, link->receiving, ++link->received);
    size_t bytes = MIN(c->recv_bytes - done, shm->queue_slot_bytes);
    if (bytes)
      copy_out(shm, c, done, slot_payload(slot, bytes), bytes);
    atomic_store_explicit(&link->receiving->consumed, link->received, memory_order_release);
    eventcount_notify(link->wakeup);
    done += bytes;
  } while (done < c->recv_bytes);
  return GALOP_OK;
}
