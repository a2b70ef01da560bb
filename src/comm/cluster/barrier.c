/* The barrier, which checks signatures and carries a little data.
 *
 * It is Bruck's all-gather with several ports. A host holds the units of the hosts just before it.
 * In each step, every lane sends them to another host and brings as many from one. So hosts of 8
 * ranks need one hop for up to 9 hosts, and two for up to 81. A rank checks what it hears before it
 * passes anything on. */
#include "comm/cluster/layout.h"

#include <string.h>

static galop_status_t fail_mismatch(int rank, const stamp_t *ours, int peer,
                                    const stamp_t *theirs) {
  return fail_disagreement(rank, &(signature_t){.words = {ours->words[0], ours->words[1]}}, peer,
                           &(signature_t){.words = {theirs->words[0], theirs->words[1]}});
}

galop_status_t receive_stamped(cluster_t *k, const signature_t *signature, int peer, size_t bytes,
                               message_t **out) {
  return net_receive_stamped(
      k->bootstrap,
      &(gathering_t){k->channel, .stamp = stamp_of(signature), .fail_mismatch = fail_mismatch},
      peer, bytes, out);
}

static char *unit_of(cluster_t *k, int rank, size_t unit) {
  int host = k->host_of[rank], back = (k->host_of[k->rank] + k->hosts - host) % k->hosts;
  return k->gathered + (size_t)(k->units_before[back] + k->place[rank] - k->starts[host]) * unit;
}

/* The units of `count` hosts, from the one that is `back` before this. */
static span_t units_of(const cluster_t *k, int back, int count, size_t unit) {
  return (span_t){(size_t)k->units_before[back] * unit,
                  (size_t)(k->units_before[back + count] - k->units_before[back]) * unit};
}

/* Sends the first units to the host at `distance`, and takes `coming` from the one as far back. */
static galop_status_t swap_units(cluster_t *k, const signature_t *signature, int distance,
                                 size_t sent_bytes, span_t coming) {
  int host = k->host_of[k->rank], to = lane_on(k, host + distance);
  message_t *message;
  GALOP_TRY(message_of_stamp(stamp_of(signature), sent_bytes, &message));
  memcpy(after_stamp(message), k->gathered, sent_bytes);
  galop_status_t status = net_send(k->bootstrap, k->channel, to, message);
  message_release(message);
  GALOP_TRY(status);
  GALOP_TRY(receive_stamped(k, signature, lane_on(k, host - distance), coming.bytes, &message));
  memcpy(k->gathered + coming.offset, after_stamp(message), coming.bytes);
  message_release(message);
  return net_flush(k->bootstrap, k->channel, to);
}

/* Gives every rank the `unit` bytes that each has put at its unit_of. */
static galop_status_t gather_units(cluster_t *k, const signature_t *signature, size_t unit) {
  for (int i = 0; i < k->near->size; i++)
    k->near_from[i] = (span_t){(size_t)i * unit, unit};
  for (int held = 1; held < k->hosts; held *= k->fewest_near + 1) {
    GALOP_TRY(share_near(k, signature, k->gathered));
    for (int lane = 0; lane < k->near->size; lane++) {
      int distance = (lane + 1) * held, count = MIN(held, k->hosts - distance);
      bool is_used = lane < k->fewest_near && distance < k->hosts;
      k->near_from[lane] = is_used ? units_of(k, distance, count, unit) : (span_t){0};
      if (is_used && lane == k->near->rank)
        GALOP_TRY(swap_units(k, signature, distance, units_of(k, 0, count, unit).bytes,
                             k->near_from[lane]));
    }
  }
  return share_near(k, signature, k->gathered);
}

galop_status_t cluster_barrier(void *state, const signature_t *signature) {
  return gather_units(state, signature, 0);
}

galop_status_t run_in_barrier(cluster_t *k, const collective_t *c) {
  if (c->send_bytes)
    memcpy(unit_of(k, k->rank, c->longest), c->send, c->send_bytes);
  GALOP_TRY(gather_units(k, &c->signature, c->longest));
  for (int peer = 0; peer < k->size; peer++) {
    k->inputs[peer] = unit_of(k, peer, c->longest);
    if (!c->reduces && c->from[peer].bytes)
      memcpy(c->recv + c->from[peer].offset, k->inputs[peer], c->from[peer].bytes);
  }
  if (c->reduces && c->recv_bytes)
    reduce_received(k, &c->signature, c->recv, c->recv_bytes);
  return GALOP_OK;
}
