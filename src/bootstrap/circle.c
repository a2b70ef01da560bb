#include "bootstrap/circle.h"

static galop_status_t fail_in_circle(const wait_chain_t *chain, int own) {
  char text[MESSAGE_BYTES] = "";
  for (uint32_t i = 0; i < chain->length; i++)
    text_append(text, sizeof text, "%s waits for rank %d", i > 0 ? ", which" : "",
                i + 1 < chain->length ? chain->links[i + 1].rank : own);
  return GALOP_FAIL(GALOP_ERR_MISMATCH, "ranks disagree and wait for each other: rank %d%s", own,
                    text);
}

galop_status_t circle_look(circle_watch_t *watch, int64_t waited_ns) {
  static _Atomic uint32_t waits;
  const galop_bootstrap_t *whole = watch->bootstrap->whole;
  if (!whole->channel || waited_ns < watch->looked_ns + 50 * MILLISECOND ||
      atomic_load(&whole->posted))
    return GALOP_OK;
  watch->looked_ns = waited_ns;
  while (!watch->wait)
    watch->wait = atomic_fetch_add(&waits, 1);
  network_t *network = whole->network;
  pthread_mutex_lock(&network->lock);
  wait_chain_t theirs = network->ranks[watch->bootstrap->root_ranks[watch->peer]].chain;
  pthread_mutex_unlock(&network->lock);
  wait_chain_t *ours = &watch->found;
  *ours = (wait_chain_t){whole->id, 1, {{whole->rank, watch->wait}}};
  watch->has_found = true;
  for (uint32_t i = 0; theirs.communicator == whole->id && i < theirs.length; i++) {
    if (theirs.links[i].rank == whole->rank)
      return theirs.links[i].wait == watch->wait ? fail_in_circle(ours, whole->rank) : GALOP_OK;
    if (ours->length < LONGEST_CHAIN)
      ours->links[ours->length++] = theirs.links[i];
    else
      break;
  }
  return GALOP_OK;
}

static void show(network_t *network, const wait_chain_t *chain) {
  pthread_mutex_lock(&network->lock);
  network->chain = *chain;
  pthread_mutex_unlock(&network->lock);
}

void circle_confirm(circle_watch_t *watch) {
  if (watch->has_found)
    show(watch->bootstrap->network, &watch->found);
  watch->has_found = false;
}

void circle_end(const circle_watch_t *watch) {
  if (watch->wait)
    show(watch->bootstrap->network, &(wait_chain_t){0});
}
