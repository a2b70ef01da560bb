#ifndef GALOP_BOOTSTRAP_INTERNAL_H
#define GALOP_BOOTSTRAP_INTERNAL_H

#include "bootstrap/hosts.h"
#include "bootstrap/memfd_handle.h"

/* From the first rank of a subset to the others. */
typedef struct invitation {
  uint64_t id;           /* for its channels */
  memfd_handle_t region; /* if it is on one host */
} invitation_t;

/* What one rank of one bootstrap shows to the others. Two buffers are enough, because a rank
 * finishes a round only after every other has begun it. */
typedef struct exchange_slot {
  OWN_LINE _Atomic uint64_t round;
  _Atomic bool left;
  size_t bytes[2];
  char data[2][BOOTSTRAP_MAX_BYTES];
  _Atomic uint64_t invited; /* a hash of the list of ranks that the next field is for, or 0 */
  _Atomic uint64_t invitation[sizeof(invitation_t) / sizeof(uint64_t)];
} exchange_slot_t;

/* What the ranks of one host share. */
typedef struct shared_state {
  failure_t failure;
  exchange_slot_t slots[];
} shared_state_t;

static inline size_t shared_state_bytes(int size) {
  return sizeof(shared_state_t) + (size_t)size * sizeof(exchange_slot_t);
}

static inline void bootstrap_use_shared_state(galop_bootstrap_t *bootstrap, void *memory) {
  shared_state_t *shared = memory;
  bootstrap->failure = &shared->failure;
  bootstrap->slots = shared->slots;
}

/* What bootstrap_set_worker_root gave this thread, or NULL. */
galop_bootstrap_t *bootstrap_worker_root(void);

/* Gives a new bootstrap its root, and the root's status page and network. */
void bootstrap_set_root(galop_bootstrap_t *bootstrap, galop_bootstrap_t *root);

/* Tells the peers which process to watch for this rank. A handle may be passed to a forked child,
 * so every exchange says it again. */
void bootstrap_note_process(const galop_bootstrap_t *bootstrap);

/* What each rank gives to the all-gathers by which a root is made. */
typedef struct hello {
  int rank;
  galop_status_t status;
  char version[16];
  host_address_t address;
  memfd_handle_t handle;
  uint64_t session; /* the identity of its status page, if the rank is a worker */
  char message[200];
} hello_t;

/* As galop_bootstrap_create, but a failure of `all_gather` is returned as it is. Unless the
 * ranks `may_span` hosts, it gathers only hello_t. */
galop_status_t bootstrap_introduce(int rank, int size, galop_all_gather_t *all_gather,
                                   void *context, bool may_span, double timeout,
                                   galop_bootstrap_t **out);

static inline galop_status_t fail_absent(int rank, int64_t timeout_ns) {
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "rank %d has not arrived after %.3g s", rank,
                    to_seconds(timeout_ns));
}

/* `version` is what `peer` has said, in 16 bytes that need not end. */
galop_status_t bootstrap_check_version(int rank, int peer, const char version[16]);

galop_status_t bootstrap_check_size(int size, int most);

/* Gives a bootstrap that has a network its channel, in place of shared state. */
galop_status_t bootstrap_open_channel(galop_bootstrap_t *bootstrap, uint64_t id);

/* A bootstrap whose ranks are the root's, with no status page or shared state yet. */
galop_status_t bootstrap_new(int rank, int size, int64_t timeout_ns, galop_bootstrap_t **out);

#endif
