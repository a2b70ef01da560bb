#include "comm/shm/fill.h"

#include "base/host.h"
#include "base/wait.h"

/* Asking ahead for the lines gains a little on Intel's cores, and loses on AMD's. */
filler_t filler_for_host(const cpu_loops_t *loops) {
  return host_cores_are_grouped() ? (filler_t){.ways = {copy_plainly, loops->copy_past_cache}}
                                  : (filler_t){.ways = {loops->copy_to_slot}};
}

void fill(filler_t *filler, char *to, const char *from, size_t bytes) {
  enum { PERIOD = 37 }; /* a prime, so that it falls on each piece of a message in turn */
  unsigned turn = filler->fills++ % PERIOD;
  if (!filler->ways[1] || turn >= LENGTH(filler->ways)) {
    filler->ways[filler->bypasses](to, from, bytes);
    return;
  }
  float *costs = filler->ns_per_byte;
  int64_t began_ns = clock_ns();
  filler->ways[turn](to, from, bytes);
  note_cost(&costs[turn], (float)(clock_ns() - began_ns + 1) / (float)bytes);
  filler->bypasses = costs[1] > 0 && costs[0] > 1.5f * costs[1]; /* it also slows the reader */
}
