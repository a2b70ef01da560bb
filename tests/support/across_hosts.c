#include "across_hosts.h"

#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char address[32];
static pid_t workers[64];
static size_t worker_count;

static int host_of(int rank, int ranks) {
  const char *variant = test_variant();
  return strstr(variant, "together")              ? 0
         : strstr(variant, "dealt")               ? rank % 3
         : strstr(variant, "apart") || ranks == 2 ? rank
         : strstr(variant, "fours")               ? rank / 4
                                                  : rank / 2;
}

static void act_as_host(int host) {
  char number[16];
  snprintf(number, sizeof number, "%d", host);
  setenv("GALOP_HOST", number, 1);
}

void become_rank(int ranks) {
  bool is_open_mpi = strstr(test_variant(), "openmpi");
  const char *given = getenv(is_open_mpi ? "OMPI_COMM_WORLD_RANK" : "PMI_RANK");
  char number[16];
  if (!given) {
    char *launcher = is_open_mpi ? TEST_FOLDER "/mpiexec-openmpi" : TEST_FOLDER "/mpiexec-mpich";
    snprintf(number, sizeof number, "%d", ranks);
    execv(launcher, (char *[]){launcher, "-n", number, command_line[0], command_line[1], NULL});
    skip_because("this build found no such MPI");
  }
  int rank = (int)strtol(given, NULL, 10);
  snprintf(number, sizeof number, "%d", rank);
  act_as_host(host_of(rank, ranks));
  if (strstr(test_variant(), "nccl"))
    act_as_nccl_host(number);
}

/* Their sessions are closed by now, so one that stays is stuck in a call, as its case meant. */
static void end_workers(void) {
  for (double start = seconds_now(); worker_count; sleep_seconds(0.005)) {
    if (seconds_now() > start + 3)
      kill(workers[worker_count - 1], SIGKILL);
    worker_count -= waitpid(workers[worker_count - 1], NULL, WNOHANG) != 0;
  }
}

void invite_worker(int host) {
  char setting[32], *program = TEST_FOLDER "/../galop";
  snprintf(setting, sizeof setting, "GALOP_HOST=%d", host);
  assert_true(worker_count < COUNT_OF(workers));
  if (!worker_count)
    atexit(end_workers);
  pid_t child = fork();
  if (child == 0) {
    execlp("env", "env", setting, program, "worker", address, NULL);
    _exit(1);
  }
  assert_true(child > 0);
  workers[worker_count++] = child;
}

static void choose_address(void) {
  struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  /* It stays open, so that no other program is given the port. */
  assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
  assert_int_equal(bind(fd, (struct sockaddr *)&own, sizeof own), 0);
  assert_int_equal(getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}), 0);
  snprintf(address, sizeof address, "127.0.0.1:%d", ntohs(own.sin_port));
}

void invite_workers(galop_session_options_t *options) {
  if (galop_comm_backend_check("ucx") != GALOP_OK)
    skip_because(galop_error_message());
  options->mode = GALOP_MODE_NETWORK;
  if ((options->address = getenv("GALOP_TEST_ADDRESS"))) /* tests/hosts starts the workers */
    return;
  choose_address();
  setenv("GALOP_SECRET", "a secret of this test", 1);
  unsetenv("UCX_NET_DEVICES");
  act_as_host(0);
  for (int rank = 1; rank < options->workers; rank++)
    invite_worker(host_of(rank, options->workers));
  options->address = address;
}
