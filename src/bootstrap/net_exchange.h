/* Messages between the ranks of a bootstrap that has a network. Waits are as in bootstrap_wait. */
#ifndef GALOP_BOOTSTRAP_NET_EXCHANGE_H
#define GALOP_BOOTSTRAP_NET_EXCHANGE_H

#include "bootstrap/bootstrap.h"

/* The caller still releases `message`. */
galop_status_t net_send(galop_bootstrap_t *bootstrap, channel_t *channel, int peer,
                        message_t *message);

/* The caller releases `*out`. */
galop_status_t net_receive(galop_bootstrap_t *bootstrap, channel_t *channel, int peer,
                           message_t **out);

/* Waits until what was sent to `peer` will arrive even if this rank never polls again. */
galop_status_t net_flush(galop_bootstrap_t *bootstrap, channel_t *channel, int peer);

/* For a message from `peer` that has the wrong length. */
galop_status_t fail_malformed(int rank, int peer);

/* What the ranks of a gathering must agree on. */
typedef struct stamp {
  uint64_t words[2];
} stamp_t;

/* A message with `stamp`, and room for `bytes` after it. */
galop_status_t message_of_stamp(stamp_t stamp, size_t bytes, message_t **out);

static inline char *after_stamp(message_t *message) {
  return message_contents(message) + sizeof(stamp_t);
}

typedef struct gathering {
  channel_t *channel;
  size_t unit;
  char *all; /* with this rank's unit in place */
  stamp_t stamp;
  galop_status_t (*fail_mismatch)(int rank, const stamp_t *ours, int peer, const stamp_t *theirs);
} gathering_t;

/* As net_receive, for a message that must have the gathering's stamp and then `bytes`. */
galop_status_t net_receive_stamped(galop_bootstrap_t *bootstrap, const gathering_t *gathering,
                                   int peer, size_t bytes, message_t **out);

/* Collective. Fills in everyone's units, in log2(ranks) steps. It succeeds only if all stamps are
 * equal, since each rank checks what it hears before it passes anything on. */
galop_status_t net_all_gather(galop_bootstrap_t *bootstrap, const gathering_t *gathering);

#endif
