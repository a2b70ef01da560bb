#include "comm/cluster/layout.h"

#include "base/object.h"
#include "comm/comm.h"

static void drop_peeked(cluster_t *k) {
  for (int peer = 0; peer < k->size; peer++) {
    message_release(k->peeked[peer]);
    k->peeked[peer] = NULL;
  }
}

static void destroy_cluster(void *self) {
  cluster_t *k = self;
  drop_peeked(k);
  free(k->inbox);
  galop_release(k->pairs);
  galop_release(k->channel);
  galop_release(k->shm);
  galop_release(k->near);
}

static void order_by_host(cluster_t *k) {
  bool placed[GALOP_MAX_RANKS] = {0};
  int count = 0;
  k->fewest_near = k->size;
  for (int first = 0; first < k->size; first++) {
    if (placed[first])
      continue;
    for (int peer = first; peer < k->size; peer++) {
      if (bootstrap_host_of(k->bootstrap, peer) != bootstrap_host_of(k->bootstrap, first))
        continue;
      placed[peer] = true;
      k->host_of[peer] = k->hosts;
      k->place[peer] = count;
      k->order[count++] = peer;
    }
    k->fewest_near = MIN(k->fewest_near, count - k->starts[k->hosts]);
    k->starts[++k->hosts] = count;
  }
  k->is_in_blocks = true;
  for (int peer = 0; peer < k->size; peer++)
    k->is_in_blocks &= k->place[peer] == peer;
  for (int back = 0; back < k->hosts; back++) {
    int host = (k->host_of[k->rank] + k->hosts - back) % k->hosts;
    k->units_before[back + 1] = k->units_before[back] + k->starts[host + 1] - k->starts[host];
  }
}

static galop_status_t connect_hosts(cluster_t *k) {
  const size_t round_bytes = (size_t)8 << 20;
  galop_bootstrap_t *all = k->bootstrap;
  order_by_host(k);
  GALOP_TRY(channel_create(all->network, all->id + CHANNEL_COLLECTIVES, &k->channel));
  GALOP_TRY(channel_create(all->network, all->id + CHANNEL_PAIRS, &k->pairs));
  GALOP_TRY(bootstrap_split_by_host(all, near_ranks(k), &k->near));
  k->piece = MIN(round_up(round_bytes / (size_t)k->size, CACHE_LINE), FRAGMENT_BYTES);
  /* Long fragments save system calls, but must need no copy to send, and fit the window twice. */
  bool suits_long =
      network_lends_data(all->network) && channel_window(k->pairs) >= 32 * PACKET_BYTES;
  k->most_packets = suits_long ? 16 : 4;
  k->inbox = malloc(((size_t)k->near->size + 1) * k->piece);
  return k->inbox ? shm_create(k->near, &k->shm) : FAIL_MEMORY();
}

static galop_status_t open_cluster(galop_comm_t *comm, void **state) {
  static const galop_class_t cluster_class = {"cluster", destroy_cluster};
  cluster_t *k = object_new(&cluster_class, sizeof *k);
  if (!k)
    return FAIL_MEMORY();
  k->bootstrap = comm->bootstrap;
  k->loops = cpu_loops_choose();
  k->rank = k->bootstrap->rank;
  k->size = k->bootstrap->size;
  RETURN_OBJECT(connect_hosts(k), k, state);
}

/* The network's new epoch has emptied the channels. */
static galop_status_t reset(galop_comm_t *comm, void *state) {
  cluster_t *k = state;
  drop_peeked(k);
  shm_reset(k->shm);
  return GALOP_OK;
}

static const host_ops_t host_ops = {
    cluster_barrier, cluster_agree_on_counts,
    .fragments = {cluster_push, cluster_peek, cluster_pop, cluster_await, cluster_take_back}};

const backend_t cluster_backend = {.name = "cluster",
                                   .open = open_cluster,
                                   .post = cluster_post,
                                   .reset = reset,
                                   .host = &host_ops};

galop_status_t move_near(cluster_t *k, const signature_t *signature, const char *send, char *recv,
                         size_t longest, bool multicast) {
  return shm_move(k->shm, &(collective_t){.signature = *signature,
                                          .send = send,
                                          .recv = recv,
                                          .to = k->near_to,
                                          .from = k->near_from,
                                          .longest = longest,
                                          .multicast = multicast});
}

galop_status_t share_near(cluster_t *k, const signature_t *signature, char *data) {
  size_t longest = 0;
  for (int i = 0; i < k->near->size; i++) {
    longest = MAX(longest, k->near_from[i].bytes);
    k->near_to[i] = k->near_from[k->near->rank];
  }
  return move_near(k, signature, data, data, longest, true);
}

void cluster_take_back(void *state) {
  const galop_bootstrap_t *all = ((cluster_t *)state)->bootstrap;
  network_take_back(all->network, all->root_ranks, all->size);
}
