/* A network joins ranks that share no memory. Each has a board of its own, and the network keeps
 * them alike: it tells every rank of a failure, and asks a late rank what it is doing.
 *
 * It has no thread. Whoever waits runs its pump, which takes in every parcel that has come, so a
 * send never depends on what its receiver is waiting for. A recovery starts a new epoch, and
 * parcels of earlier ones are dropped. */
#ifndef GALOP_BOOTSTRAP_NETWORK_NETWORK_H
#define GALOP_BOOTSTRAP_NETWORK_NETWORK_H

#include "base/error.h"
#include "base/region.h"
#include "bootstrap/board.h"
#include "bootstrap/network/carrier.h"

#include <pthread.h>

enum { PARCEL_DATA, PARCEL_CREDIT, PARCEL_FAILURE, PARCEL_ASK, PARCEL_ANSWER, PARCEL_LISTENER };

/* How every parcel begins. */
typedef struct envelope {
  uint32_t kind, epoch;
  uint64_t channel;
} envelope_t;

/* The contents of a PARCEL_FAILURE. */
typedef struct failure_news {
  uint64_t position; /* 0 for a death, or one from outside */
  int is_death;
  galop_status_t status;
  int rank;
  label_t activity;
  char message[MESSAGE_BYTES]; /* cut after its NUL */
} failure_news_t;

/* Of a PARCEL_ANSWER. */
typedef struct answer {
  label_t activity;
  uint64_t position, calls, operations;
  int awaited, awaited_name;
  uint8_t waiting;
} answer_t;

static inline envelope_t *parcel_envelope(parcel_t *parcel) {
  return (envelope_t *)parcel->data;
}

static inline char *parcel_contents(parcel_t *parcel) {
  return parcel->data + sizeof(envelope_t);
}

static inline size_t parcel_content_bytes(const parcel_t *parcel) {
  return parcel->bytes - sizeof(envelope_t);
}

/* Takes the kinds of parcel from PARCEL_LISTENER up. All run under the network's lock. */
typedef struct listener listener_t;
struct listener {
  bool (*receive)(listener_t *listener, parcel_t *parcel); /* lent; false if it is malformed */
  bool (*speak)(listener_t *listener); /* at the end of every pump; true if it sent anything */
  void (*rank_left)(listener_t *listener, int rank);
};

typedef struct network {
  galop_object_t header;
  pump_t pump;
  carrier_t *carrier;
  region_t *region; /* holds the board */
  board_t *board;
  pthread_t opener;
  _Atomic uint32_t channels_made;

  pthread_mutex_t lock; /* over the carrier, and all below */
  listener_t *listener;
  uint32_t epoch;
  bool told_own_failure, told_outside_failure, told_death;
  struct channel *channels;
  parcel_t *early; /* for channels that this rank has yet to make, oldest first */
  struct {
    int host;      /* the lowest rank on the same host; fixed once the ranks have met */
    uint64_t sent; /* parcels */
  } ranks[];
} network_t;

/* Takes over `carrier`, even on failure. `listener` may be NULL. */
galop_status_t network_create(carrier_t *carrier, region_t *region, board_t *board,
                              listener_t *listener, network_t **out);

/* Sends what is due now, unless this thread may not use the carrier. */
void network_flush(network_t *network);

/* Has a rank's activity and progress, and whether it waits or is silent, appear on the board a
 * little later. */
void network_ask(network_t *network, int rank);

/* How long before a deadline to begin asking. */
#define ASK_AHEAD_NS (400 * MILLISECOND)

/* Forgets all failures and parcels. One rank calls it, while all are idle; the others follow when
 * they next hear from it. */
void network_start_epoch(network_t *network);

/* Makes a failure a death on the board, with this thread's message. */
static inline void network_break_on(network_t *network, galop_status_t status) {
  if (status != GALOP_OK)
    board_raise_death(network->board, network->carrier->rank, galop_error_message());
}

/* A parcel with room for `bytes` of contents, which are copied from `contents` if that is given. */
galop_status_t parcel_create(uint32_t kind, const void *contents, size_t bytes, parcel_t **out);

/* These need the lock. They cannot fail: a fault of the carrier is a death on the board. */
void network_send(network_t *network, int to, parcel_t *parcel);
void network_tell_failures(network_t *network);

/* The same in a parcel of its own, to one rank or to ALL_OTHER_RANKS. */
enum { ALL_OTHER_RANKS = -1 };
void network_post(network_t *network, int to, uint32_t kind, const void *contents, size_t bytes);

#endif
