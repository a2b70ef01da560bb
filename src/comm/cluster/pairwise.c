/* Send and receive. Across hosts, every message begins with the sender's signature. */
#include "comm/cluster/layout.h"

#include <string.h>

static int near_rank_of(const cluster_t *k, int peer) {
  return k->place[peer] - k->starts[k->host_of[peer]];
}

galop_status_t cluster_send(cluster_t *k, const collective_t *c) {
  int peer = c->signature.root;
  if (is_near(k, peer))
    return shm_send(k->shm, c, near_rank_of(k, peer));
  size_t done = 0;
  do {
    size_t bytes = MIN(c->send_bytes - done, FRAGMENT_BYTES);
    message_t *message;
    GALOP_TRY(message_create(MESSAGE_DATA, NULL, sizeof c->signature + bytes, &message));
    char *data = mempcpy(message_contents(message), &c->signature, sizeof c->signature);
    if (bytes)
      memcpy(data, c->send + done, bytes);
    galop_status_t status = net_send(k->bootstrap, k->pairs, peer, message);
    message_release(message);
    GALOP_TRY(status);
    done += bytes;
  } while (done < c->send_bytes);
  return net_flush(k->bootstrap, k->pairs, peer);
}

galop_status_t cluster_recv(cluster_t *k, const collective_t *c) {
  int peer = c->signature.root;
  if (is_near(k, peer))
    return shm_recv(k->shm, c, near_rank_of(k, peer));
  size_t done = 0;
  do {
    size_t bytes = MIN(c->recv_bytes - done, FRAGMENT_BYTES);
    message_t *message;
    GALOP_TRY(net_receive(k->bootstrap, k->pairs, peer, &message));
    const signature_t *theirs = (const signature_t *)message_contents(message);
    galop_status_t status = check_sent(k->rank, &c->signature, peer, theirs);
    if (status == GALOP_OK && bytes)
      memcpy(c->recv + done, theirs + 1, bytes);
    message_release(message);
    GALOP_TRY(status);
    done += bytes;
  } while (done < c->recv_bytes);
  return GALOP_OK;
}
