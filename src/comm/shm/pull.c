#include "comm/shm/pull.h"

#include "base/log.h"
#include "comm/shm/step.h"

#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct offer {
  const char *address; /* of the span for the rank that reads this */
  way_t way;
} offer_t;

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

static void post_offers(shm_t *shm, const collective_t *c, way_t way) {
  shm->step++;
  FOR_EACH_PEER(shm, peer) {
    *(offer_t *)slot_to(shm, peer)->small =
        (offer_t){c->to[peer].bytes ? c->send + c->to[peer].offset : NULL, way};
    post(shm, peer, &c->signature);
  }
  let_posts_land();
}

static galop_status_t await_offers(shm_t *shm, const collective_t *c, way_t *way) {
  FOR_EACH_PEER(shm, peer) {
    GALOP_TRY(await(shm, peer, &c->signature));
    *way = MIN(*way, ((const offer_t *)slot_from(shm, peer)->small)->way);
  }
  return GALOP_OK;
}

galop_status_t agree_on_way(shm_t *shm, const collective_t *c, way_t *way) {
  post_offers(shm, c, *way);
  return await_offers(shm, c, way);
}

/* The own part comes last, so that the peers are let go as soon as possible. */
galop_status_t pull_spans(shm_t *shm, const collective_t *c) {
  way_t way = BY_PULLING;
  FOR_EACH_PEER(shm, peer) {
    const offer_t *source = (const offer_t *)slot_from(shm, peer)->small;
    if (c->from[peer].bytes && way == BY_PULLING &&
        !pull(shm, peer, c->recv + c->from[peer].offset, source->address, c->from[peer].bytes))
      way = BY_SLOTS;
  }
  post_offers(shm, c, way);
  copy_own_part(shm, c, 0, SIZE_MAX);
  GALOP_TRY(await_offers(shm, c, &way));
  shm->can_pull = way == BY_PULLING;
  return shm->can_pull ? GALOP_OK : shm_move(shm, c);
}
