/* A network joins ranks that share no memory. Each has a status page of its own, and the network
 * keeps them alike: it tells every rank of a failure, and asks a late rank what it is doing.
 *
 * Whoever waits runs its poller, which takes in every message that has come, so a send never
 * depends on what its receiver is waiting for. A recovery starts a new epoch, and messages of
 * earlier ones are dropped. */
#ifndef GALOP_TRANSPORT_NETWORK_H
#define GALOP_TRANSPORT_NETWORK_H

#include "base/error.h"
#include "base/region.h"
#include "status/page.h"
#include "transport/ops.h"

#include <pthread.h>

enum {
  MESSAGE_DATA, /* the first three are for a channel */
  MESSAGE_ABORT,
  MESSAGE_CREDIT,
  MESSAGE_FAILURE,
  MESSAGE_ASK,
  MESSAGE_ANSWER,
  MESSAGE_LISTENER
};

/* How every message begins. */
typedef struct message_header {
  uint32_t kind, epoch;
  uint64_t channel;
} message_header_t;

/* The contents of a MESSAGE_FAILURE or a MESSAGE_ABORT. */
typedef struct failure_news {
  uint64_t position; /* 0 for a death, or one from outside */
  int is_death;
  galop_status_t status;
  int rank;
  label_t activity;
  char message[MESSAGE_BYTES]; /* cut after its NUL */
} failure_news_t;

enum { LONGEST_CHAIN = 16 };

/* Ranks of one communicator that each wait for the next, and have had all that it has sent. */
typedef struct wait_chain {
  uint64_t communicator;
  uint32_t length;
  struct {
    int32_t rank;  /* in the communicator */
    uint32_t wait; /* tells that rank's waits apart */
  } links[LONGEST_CHAIN];
} wait_chain_t;

/* Of a MESSAGE_ANSWER. */
typedef struct answer {
  label_t activity;
  uint64_t position, calls, operations;
  int awaited, awaited_name;
  uint8_t waiting;
  wait_chain_t chain; /* that begins with this rank, if it has a length */
} answer_t;

static inline message_header_t *message_header(message_t *message) {
  return (message_header_t *)message->data;
}

static inline char *message_contents(message_t *message) {
  return message->data + sizeof(message_header_t);
}

static inline size_t message_content_bytes(const message_t *message) {
  return message->bytes - sizeof(message_header_t);
}

/* Takes the kinds of message from MESSAGE_LISTENER up. All run under the network's lock. */
typedef struct listener listener_t;
struct listener {
  bool (*receive)(listener_t *listener, message_t *message); /* lent; false if it is malformed */
  bool (*speak)(listener_t *listener); /* at the end of every poll; true if it sent anything */
  void (*rank_left)(listener_t *listener, int rank);
};

typedef struct network {
  galop_object_t header;
  poller_t poller;
  transport_t *transport;
  region_t *region; /* holds the status page */
  status_page_t *page;
  pthread_t opener;
  _Atomic uint64_t channels_made;
  _Atomic bool has_untold_aborts; /* of channels */

  pthread_t thread; /* see network_start_thread */
  bool has_thread;
  _Atomic bool is_ending;
  eventcount_t thread_wakeup;

  pthread_mutex_t lock; /* over the transport, and all below */
  listener_t *listener;
  uint32_t epoch;
  bool told_own_failure, told_outside_failure, told_death;
  struct channel *channels;
  message_t *early;   /* for channels that this rank has yet to make, oldest first */
  wait_chain_t chain; /* for answers */
  struct {
    _Atomic int host;   /* the lowest rank on the same host; only a replacement changes it */
    uint64_t sent;      /* messages */
    uint64_t lent;      /* the number of the last that lent memory */
    wait_chain_t chain; /* from its latest answer */
  } ranks[];
} network_t;

/* Takes over `transport`, even on failure. `listener` may be NULL. */
galop_status_t network_create(transport_t *transport, region_t *region, status_page_t *page,
                              listener_t *listener, network_t **out);

#define POLLING_PERIOD_NS (20 * MILLISECOND)

/* Has a thread poll it that often, so that this rank hears and answers while it computes. */
galop_status_t network_start_thread(network_t *network);
void network_stop_thread(network_t *network); /* for good, if it has one */

bool network_is_usable_here(const network_t *network); /* on this thread */

/* Takes in some of what has come, unless this thread may not use the transport. True if any had. */
bool network_drain(network_t *network);

/* Sends what is due now, unless this thread may not use the transport. */
void network_flush(network_t *network);

/* Has a rank's activity and progress, and whether it waits or is silent, appear on the status page
 * a little later. */
void network_ask(network_t *network, int rank);

/* Whether it goes on after a rank is lost. All its ranks then answer at once, even while busy. */
static inline bool network_outlasts_ranks(const network_t *network) {
  return network->transport->cut;
}

/* Whether it sends data from where it lies, which is safe only if a send can be called off. */
static inline bool network_lends_data(const network_t *network) {
  return network->transport->cut;
}

/* Whether `rank` leaves a question open for 5 s, or `timeout_ns` if less. */
bool network_finds_silent(network_t *network, int rank, int64_t timeout_ns);

/* For such a network. Gives `rank` up for good. */
void network_cut(network_t *network, int rank);

/* How long before a deadline to begin asking. */
#define ASK_AHEAD_NS (400 * MILLISECOND)

/* Forgets all failures and messages. One rank calls it with the lock, while all are idle; the
 * others follow when they next hear from it. */
void network_start_epoch(network_t *network);

/* With the lock. Puts another process in the place of `rank`, and forgets its death. */
void network_replace(network_t *network, int rank, uint32_t generation, const card_t *card);

/* Makes a failure a death on the status page, with this thread's message. */
static inline void network_break_on(network_t *network, galop_status_t status) {
  if (status != GALOP_OK)
    status_page_raise_death(network->page, network->transport->rank, galop_error_message());
}

/* After a timeout or a loss, some rank may never close the network. `cause` may be NULL. */
static inline void network_note_failure(network_t *network, const failure_t *cause) {
  if (cause && (cause->status == GALOP_ERR_TIMEOUT || cause->status == GALOP_ERR_PEER_LOST))
    atomic_store(&network->transport->doubtful, true);
}

/* A message with room for `bytes` of contents, which are copied from `contents` if that is given.
 */
galop_status_t message_create(uint32_t kind, const void *contents, size_t bytes, message_t **out);

enum { LEAST_LENT_BYTES = 4096 };

/* A MESSAGE_DATA whose contents are `head` and then `body`. A large body is not copied if the
 * transport can do without, and must then stay until it is delivered, or see network_take_back. */
galop_status_t message_of_data(const network_t *network, galop_bytes_t head, galop_bytes_t body,
                               message_t **out);

/* After a failure: returns once no message to `ranks` uses lent memory. A rank that takes none in
 * for 2 s is cut. */
void network_take_back(network_t *network, const int *ranks, int count);

/* With a failure_news_t as its contents. */
galop_status_t message_of_failure(uint32_t kind, const failure_t *failure, bool is_death,
                                  message_t **out);

/* These need the lock. They cannot fail: a fault of the transport is a death on the status page. */
void network_send(network_t *network, int to, message_t *message);
void network_tell_failures(network_t *network);

/* The same in a message of its own, to one rank or to ALL_OTHER_RANKS. */
enum { ALL_OTHER_RANKS = -1 };
void network_post(network_t *network, int to, uint32_t kind, const void *contents, size_t bytes);

#endif
