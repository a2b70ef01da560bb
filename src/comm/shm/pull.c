#include "comm/shm/pull.h"

#include "base/host.h"
#include "base/log.h"
#include "comm/shm/step.h"

#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct remote_read {
  const char *address; /* of the span for the rank that reads this */
  bool willing;
} remote_read_t;

static bool pull(const shm_t *shm, int peer, void *to, const void *from, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    struct iovec ours = {(char *)to + done, bytes - done};
    struct iovec theirs = {(char *)from + done, bytes - done};
    ssize_t got = process_vm_readv(shm->links[peer].pid, &ours, 1, &theirs, 1, 0);
    if (got <= 0)
      return false;
    done += (size_t)got;
  }
  return true;
}

/* Containers and security settings often forbid it, so it is tried for real. */
galop_status_t pull_probe(shm_t *shm) {
  static const char known = 'g';
  struct {
    int64_t pid;
    const char *address;
  } all[GALOP_MAX_HOST_RANKS], mine = {getpid(), &known};
  GALOP_TRY(bootstrap_all_gather(shm->bootstrap, &mine, sizeof mine, all));
  bool works = shm->size > 1, verdicts[GALOP_MAX_HOST_RANKS];
  for (int peer = 0; peer < shm->size && works; peer++) {
    char got = 0;
    shm->links[peer].pid = (pid_t)all[peer].pid;
    works = pull(shm, peer, &got, all[peer].address, 1) && got == known;
  }
  GALOP_TRY(bootstrap_all_gather(shm->bootstrap, &works, sizeof works, verdicts));
  shm->can_pull = shm->could_pull = !memchr(verdicts, false, (size_t)shm->size);
  if (!shm->can_pull && shm->size > 1 && shm->rank == 0)
    log_line(LOG_WARNING, "the kernel refuses process_vm_readv, so large moves take two copies");
  return GALOP_OK;
}

static tuning_t *tuning_of(shm_t *shm, const collective_t *c) {
  int size_class = 63 - __builtin_clzll(c->longest / SMALLEST_PULL);
  return &shm->tunings[c->signature.operation - OP_ALLGATHER][MIN(size_class, SIZE_CLASSES - 1)];
}

/* The way that seems slower gets a short trial now and then, in case things have changed: at first
 * soon, then so seldom that trials cost about 1%. A trial lasts until the caches have settled. */
static bool favours_pulling(tuning_t *tuning, size_t bytes, float pull_penalty) {
  const unsigned trial_calls = outgrows_cache(bytes) ? 1 : 3;
  float slots = tuning->ns_per_byte[false], pulls = pull_penalty * tuning->ns_per_byte[true];
  bool best = pulls > 0 && pulls < slots;
  float handicap = slots > 0 && pulls > 0 ? MAX(slots, pulls) / MIN(slots, pulls) - 1 : 0;
  float interval = MIN((float)(tuning->trials * 16 + trial_calls), 32 + 300 * handicap);
  if (!tuning->trial_left && (float)++tuning->since_trial > interval) {
    tuning->trials++;
    tuning->since_trial = 0;
    tuning->trial_left = trial_calls;
    tuning->on_trial = !best;
  }
  if (!tuning->trial_left)
    return best;
  tuning->trial_left--;
  return tuning->on_trial;
}

static void post_remote_reads(shm_t *shm, const collective_t *c, bool willing) {
  shm->step++;
  FOR_EACH_PEER(shm, peer) {
    *(remote_read_t *)slot_to(shm, peer)->small =
        (remote_read_t){c->to[peer].bytes ? c->send + c->to[peer].offset : NULL, willing};
    post(shm, peer, &c->signature);
  }
  let_posts_land();
}

/* Leaves `*willing` true only if every peer is too. */
static galop_status_t await_remote_reads(shm_t *shm, const collective_t *c, bool *willing) {
  FOR_EACH_PEER(shm, peer) {
    GALOP_TRY(await(shm, peer, &c->signature));
    *willing &= ((const remote_read_t *)slot_from(shm, peer)->small)->willing;
  }
  return GALOP_OK;
}

/* The own part comes last, so that the peers are let go as soon as possible. The kernel may still
 * refuse, as it does for some mappings; then all ranks turn to the slots until a reset. */
static galop_status_t pull_spans(shm_t *shm, const collective_t *c) {
  bool worked = true;
  FOR_EACH_PEER(shm, peer) {
    const remote_read_t *source = (const remote_read_t *)slot_from(shm, peer)->small;
    if (c->from[peer].bytes && worked)
      worked =
          pull(shm, peer, c->recv + c->from[peer].offset, source->address, c->from[peer].bytes);
  }
  post_remote_reads(shm, c, worked);
  copy_own_part(shm, c, 0, SIZE_MAX);
  GALOP_TRY(await_remote_reads(shm, c, &worked));
  shm->can_pull = worked;
  return worked ? GALOP_OK : shm_move(shm, c);
}

/* Pulling also slows the sender's next write to its tensor, which no timing of the call can see.
 * That is negligible when the cores share a cache, as a quick step between them shows. */
static galop_status_t estimate_pull_penalty(shm_t *shm, const signature_t *signature, float *out) {
  enum { TIMED_STEPS = 3, QUICK_STEP_NS = 150 };
  GALOP_TRY(shm_barrier(shm, signature));
  int64_t started_ns = clock_ns();
  for (int step = 0; step < TIMED_STEPS; step++)
    GALOP_TRY(shm_barrier(shm, signature));
  *out = clock_ns() - started_ns < TIMED_STEPS * QUICK_STEP_NS ? 1.0f : 1.3f;
  return GALOP_OK;
}

galop_status_t move_by_best_method(shm_t *shm, const collective_t *c) {
  if (c->signature.operation == OP_GATHER) { /* the root can do this before the others arrive */
    copy_own_part(shm, c, 0, SIZE_MAX);
    c->from[shm->rank].bytes = 0;
  }
  float pull_penalty = 1; /* lines that have left the reader's cache cost the sender nothing */
  if (c->longest < (host_cores_are_grouped() ? 16u : 2u) << 20)
    GALOP_TRY(estimate_pull_penalty(shm, &c->signature, &pull_penalty));
  tuning_t *tuning = tuning_of(shm, c);
  /* An all-to-all in place would overwrite what peers have yet to read. */
  bool pulling = !(c->signature.operation == OP_ALL_TO_ALL && c->send == c->recv) &&
                 (shm->rank != 0 || favours_pulling(tuning, c->longest, pull_penalty));
  post_remote_reads(shm, c, pulling);
  GALOP_TRY(await_remote_reads(shm, c, &pulling));
  int64_t started_ns = clock_ns();
  GALOP_TRY(pulling ? pull_spans(shm, c) : shm_move(shm, c));
  note_cost(&tuning->ns_per_byte[pulling],
            (float)(clock_ns() - started_ns + 1) / (float)c->longest);
  return GALOP_OK;
}
