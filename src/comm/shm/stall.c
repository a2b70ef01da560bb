/* Finding ranks that wait for each other in a circle, as when one receives while its peer is in a
 * collective. No header ever meets a wrong one then, so only this can tell before the deadline.
 *
 * A rank that has waited long notes the counter that it waits on. Counters only rise, so a note
 * needs no clearing: it is true exactly while its counter is short of its target. A rank with
 * posted operations may still free its peers, so it makes no note.
 *
 * A rank also notes the GPU collectives that it queues without meeting its peers. One that is ahead
 * in those, and still awaited in a collective here, has called them in another order. */
#include "comm/shm/transport.h"

typedef struct note {
  uint64_t peer, counter_offset, target;
  signature_t signature;
} note_t;

typedef union note_words {
  note_t note;
  uint64_t words[sizeof(note_t) / sizeof(uint64_t)];
} note_words_t;

typedef struct stall {
  OWN_LINE _Atomic uint64_t version; /* odd while the words change */
  _Atomic uint64_t words[sizeof(note_t) / sizeof(uint64_t)];
} stall_t;

typedef struct watch {
  shm_t *shm;
  note_t note;
  bool noted;
} watch_t;

/* A rank's two notes. In the second, `target` is a count, and the signature is the latest. */
static stall_t *wait_of(const shm_t *shm, uint64_t rank) {
  return &shm->stalls[2 * rank];
}

static stall_t *queued_by(const shm_t *shm, uint64_t rank) {
  return &shm->stalls[2 * rank + 1];
}

size_t stalls_bytes(int size) {
  return 2 * (size_t)size * sizeof(stall_t);
}

static void write_note(stall_t *stall, note_t note) {
  note_words_t flat = {note};
  atomic_fetch_add(&stall->version, 1);
  for (size_t i = 0; i < LENGTH(flat.words); i++)
    atomic_store(&stall->words[i], flat.words[i]);
  atomic_fetch_add(&stall->version, 1);
}

void stall_reset(shm_t *shm) {
  shm->queued = 0;
  write_note(wait_of(shm, shm->rank), (note_t){0});
  write_note(queued_by(shm, shm->rank), (note_t){0});
}

void shm_note_queued(void *state, const signature_t *signature) {
  shm_t *shm = state;
  shm->queued++;
  if (!atomic_load(&shm->bootstrap->posted))
    write_note(queued_by(shm, shm->rank), (note_t){.target = shm->queued, .signature = *signature});
}

static bool read_note(const stall_t *stall, note_t *out) {
  note_words_t flat;
  uint64_t version = atomic_load(&stall->version);
  for (size_t i = 0; i < LENGTH(flat.words); i++)
    flat.words[i] = atomic_load(&stall->words[i]);
  *out = flat.note;
  return version % 2 == 0 && version == atomic_load(&stall->version);
}

static bool still_waits(const shm_t *shm, const note_t *note) {
  const char *counter = (const char *)shm->region->base + note->counter_offset;
  return atomic_load((const _Atomic uint64_t *)counter) < note->target;
}

static galop_status_t check_order(const shm_t *shm, const note_t *wait) {
  note_t queued;
  if (is_pairwise(wait->signature.operation) || !read_note(queued_by(shm, wait->peer), &queued) ||
      queued.target <= shm->queued || !still_waits(shm, wait))
    return GALOP_OK;
  return fail_disagreement(shm->rank, &wait->signature, (int)wait->peer, &queued.signature);
}

static galop_status_t check_for_circle(void *context) {
  watch_t *watch = context;
  shm_t *shm = watch->shm;
  if (atomic_load(&shm->bootstrap->whole->posted))
    return GALOP_OK;
  GALOP_TRY(check_order(shm, &watch->note));
  if (!watch->noted)
    write_note(wait_of(shm, shm->rank), watch->note);
  watch->noted = true;
  note_t chain[GALOP_MAX_HOST_RANKS];
  int length = 1;
  for (chain[0] = watch->note; chain[length - 1].peer != (uint64_t)shm->rank; length++)
    if (length == shm->size || !read_note(wait_of(shm, chain[length - 1].peer), &chain[length]))
      return GALOP_OK;
  /* Backwards: the last waits for this rank, which stands still, so it stays stuck; and so on. */
  for (int i = length - 1; i >= 0; i--)
    if (!still_waits(shm, &chain[i]))
      return GALOP_OK;
  char circle[MESSAGE_BYTES] = "";
  for (int i = 0; i < length; i++)
    text_append(circle, sizeof circle, "%srank %d called %s", i ? ", " : "",
                bootstrap_name(shm->bootstrap, i ? (int)chain[i - 1].peer : shm->rank),
                signature_text(&chain[i].signature).text);
  return GALOP_FAIL(GALOP_ERR_MISMATCH, "ranks disagree and wait for each other: %s", circle);
}

galop_status_t shm_wait_long(shm_t *shm, int peer, const _Atomic uint64_t *counter, uint64_t target,
                             const signature_t *signature) {
  uint64_t offset = (uint64_t)((const char *)counter - (const char *)shm->region->base);
  watch_t watch = {shm, {(uint64_t)peer, offset, target, *signature}, false};
  return bootstrap_wait(shm->bootstrap, peer, counter, target, check_for_circle, &watch);
}
