#include "ranks.h"

#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct rank {
  galop_bootstrap_t *bootstrap;
  body_t *body;
} rank_t;

static void *run_rank(void *argument) {
  rank_t *rank = argument;
  galop_comm_t *comm;
  use_gpu_of_rank(galop_bootstrap_rank(rank->bootstrap));
  galop_comm_options_t options = {.struct_size = sizeof options, .device = test_device()};
  options.backend = stand_in_gpus() && strstr(test_variant(), "nccl") ? "nccl" : NULL;
  assert_ok(galop_comm_create(rank->bootstrap, &options, &comm));
  galop_release(rank->bootstrap);
  rank->body(comm, galop_comm_rank(comm));
  galop_release(comm);
  return NULL;
}

void on_threads(int size, double timeout, body_t *body) {
  galop_bootstrap_t *bootstraps[16];
  pthread_t threads[16];
  rank_t ranks[16];
  assert_ok(galop_bootstrap_create_threads(size, timeout, bootstraps));
  for (int i = 0; i < size; i++) {
    ranks[i] = (rank_t){bootstraps[i], body};
    pthread_create(&threads[i], NULL, run_rank, &ranks[i]);
  }
  for (int i = 0; i < size; i++)
    pthread_join(threads[i], NULL);
}

typedef struct pair {
  int rank, socket;
} pair_t;

static galop_status_t swap_over_socket(void *context, const void *send, size_t bytes, void *recv) {
  const pair_t *pair = context;
  memcpy((char *)recv + pair->rank * bytes, send, bytes);
  return write(pair->socket, send, bytes) != (ssize_t)bytes ||
         read(pair->socket, (char *)recv + !pair->rank * bytes, bytes) != (ssize_t)bytes;
}

pid_t fork_second_rank(double timeout, galop_bootstrap_t **out) {
  int sockets[2];
  assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
  pid_t child = fork();
  pair_t pair = {child == 0, sockets[child == 0]};
  close(sockets[child != 0]);
  assert_ok(galop_bootstrap_create(pair.rank, 2, swap_over_socket, &pair, timeout, out));
  close(pair.socket);
  return child;
}

void on_ranks(int size, double timeout, body_t *body) {
  if (!strstr(test_variant(), "forked")) {
    on_threads(size, timeout, body);
    return;
  }
  galop_token_t token;
  pid_t children[16];
  assert_ok(galop_token_create(&token));
  for (int i = 0; i < size; i++) {
    if ((children[i] = fork()))
      continue;
    rank_t rank = {.body = body};
    assert_ok(galop_bootstrap_create_token(i, size, &token, timeout, &rank.bootstrap));
    run_rank(&rank);
    _exit(0);
  }
  for (int i = 0, status; i < size; i++) {
    waitpid(children[i], &status, 0);
    assert_int_equal(status, 0);
  }
}
