/* A program that starts MPI itself, and hands Galop its communicators. Its argument names a case.
 * The job has four ranks. */
#include <galop/galop.h>

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (condition)                                                                                 \
      break;                                                                                       \
    fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, galop_error_message());              \
    MPI_Abort(MPI_COMM_WORLD, 1);                                                                  \
  } while (0)

#define FAILS(call, status, fragment)                                                              \
  ((call) == (status) && strstr(galop_error_message(), fragment))
#define INTS(data, count)                                                                          \
  (&(DLTensor){data, {kDLCPU, 0}, 1, GALOP_INT32, (int64_t[]){count}, NULL, 0})

static int rank;

static galop_comm_t *join(const MPI_Comm *mpi_comm, double timeout) {
  galop_bootstrap_t *bootstrap = NULL;
  galop_comm_t *comm = NULL;
  CHECK(galop_bootstrap_create_mpi(mpi_comm, timeout, &bootstrap) == GALOP_OK);
  CHECK(galop_comm_create(bootstrap, NULL, &comm) == GALOP_OK);
  galop_release(bootstrap);
  return comm;
}

/* The odd and the even ranks each sum across the hosts, with a message of their own in flight. */
static void adopt(void) {
  enum { COUNT = 300001 };
  static int32_t x[COUNT], ours[COUNT], theirs[COUNT];
  MPI_Comm half;
  MPI_Request request;
  int heard = -1;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  MPI_Irecv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &request);
  galop_comm_t *comm = join(&half, 0);
  CHECK(galop_comm_rank(comm) == rank / 2 && galop_comm_size(comm) == 2);
  CHECK(strcmp(galop_comm_backend(comm), "mpi") == 0);
  for (int i = 0; i < COUNT; i++)
    x[i] = i * (rank + 1);
  CHECK(!galop_comm_allreduce(comm, INTS(x, COUNT), INTS(ours, COUNT), GALOP_SUM, NULL));
  MPI_Allreduce(x, theirs, COUNT, MPI_INT32_T, MPI_SUM, half); /* Galop is not polled meanwhile */
  CHECK(memcmp(ours, theirs, sizeof ours) == 0);
  MPI_Send(&rank, 1, MPI_INT, 1 - rank / 2, 0, half);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(heard == (rank + 2) % 4);
  MPI_Comm_free(&half);
  galop_release(comm);

  galop_session_t *session;
  galop_session_options_t options = {.struct_size = sizeof options, .mode = GALOP_MODE_MPI};
  CHECK(FAILS(galop_session_create(&options, &session), GALOP_ERR_STATE, "MPI_THREAD_SERIALIZED"));
}

static void places(void) {
  galop_bootstrap_t *bootstrap = NULL;
  galop_symmetric_heap_t *heap = NULL;
  galop_symmetric_t *buffer;
  CHECK(galop_bootstrap_create_mpi(NULL, 0, &bootstrap) == GALOP_OK);
  CHECK(galop_bootstrap_rank(bootstrap) == rank && galop_bootstrap_size(bootstrap) == 4);
  CHECK(galop_bootstrap_local_rank(bootstrap) == rank % 2);
  CHECK(galop_symmetric_heap_create(bootstrap, (DLDevice){kDLCPU, 0}, &heap) == GALOP_OK);
  CHECK(FAILS(galop_symmetric_alloc(heap, 64, NULL, &buffer), GALOP_ERR_UNAVAILABLE,
              "different hosts cannot share memory"));
  galop_release(heap);
  galop_release(bootstrap);
  MPI_Comm null = MPI_COMM_NULL;
  CHECK(FAILS(galop_bootstrap_create_mpi(&null, 0, &bootstrap), GALOP_ERR_ARGUMENT, "null"));
}

static void failures(void) {
  galop_comm_t *comm = join(NULL, 0);
  MPI_Barrier(MPI_COMM_WORLD); /* or the abort could reach a rank that is still joining */
  if (rank == 3)
    galop_comm_abort(comm, "as asked");
  CHECK(FAILS(galop_comm_barrier(comm), GALOP_ERR_CANCELLED, "aborted by rank 3: as asked"));
  galop_release(comm);

  comm = join(NULL, 0);
  CHECK(rank == 2 || FAILS(galop_comm_barrier(comm), GALOP_ERR_PEER_LOST, "rank 2 has left"));
  galop_release(comm);

  comm = join(NULL, 1);
  if (rank == 3)
    sleep(2);
  CHECK(FAILS(galop_comm_barrier(comm), GALOP_ERR_TIMEOUT,
              "rank 3 has not arrived after 1 s; it does not answer"));
  MPI_Barrier(MPI_COMM_WORLD);
  galop_release(comm);
}

/* The odd ranks' communicator fails, and all but rank 0 go on after the whole one has. */
static void fates(void) {
  galop_comm_t *comm = join(NULL, 0), *half = NULL, *rest = NULL;
  galop_request_t *request;
  int32_t x = rank;
  CHECK(galop_comm_split(comm, rank % 2, 0, &half) == GALOP_OK);
  CHECK(galop_comm_barrier(comm) == GALOP_OK);
  CHECK(rank != 1 || galop_comm_send(half, NULL, 1, NULL) == GALOP_ERR_ARGUMENT);
  CHECK(rank % 2 ? FAILS(galop_comm_barrier(half), GALOP_ERR_ARGUMENT, "aborted by rank 0: send")
                 : galop_comm_barrier(half) == GALOP_OK);
  CHECK(galop_comm_barrier(comm) == GALOP_OK);
  MPI_Barrier(MPI_COMM_WORLD);
  CHECK(FAILS(galop_comm_post(&(galop_op_t){sizeof(galop_op_t), .comm = comm}, 1, 0, &request),
              GALOP_ERR_STATE, "MPI_THREAD_SERIALIZED"));
  CHECK(rank == 0 || galop_comm_subset(comm, (int[]){3, 1, 2}, 3, &rest) == GALOP_OK);
  CHECK(rank == 0 ||
        (!galop_comm_allreduce(rest, INTS(&x, 1), INTS(&x, 1), GALOP_SUM, NULL) && x == 6));
  galop_release(rest);
  galop_release(half);
  galop_release(comm);
}

/* Rank 0 waits for rank 1, which waits for rank 2, which makes calls with rank 3. */
static void progress(void) {
  galop_comm_t *comm = join(NULL, 1), *pair = NULL;
  int32_t token = rank;
  CHECK(galop_comm_split(comm, rank / 2, 0, &pair) == GALOP_OK);
  for (int i = 0; rank >= 2 && i < 40; i++) {
    usleep(rank == 3 ? 50000 : 0);
    CHECK(galop_comm_barrier(pair) == GALOP_OK);
  }
  CHECK(rank >= 2 || galop_comm_recv(comm, INTS(&token, 1), rank + 1, NULL) == GALOP_OK);
  if (rank == 1 || rank == 2)
    CHECK(galop_comm_send(comm, INTS(&token, 1), rank - 1, NULL) == GALOP_OK);
  CHECK(token == (rank == 3 ? 3 : 2));
  galop_release(pair);
  galop_release(comm);
}

static size_t resident_bytes(void) {
  char text[128] = "";
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
  return strtoul(text + strcspn(text, " "), NULL, 10) * (size_t)getpagesize();
}

/* Rank 2 takes in all that comes while it waits for rank 1, so only credit holds rank 0 back. */
static void bounded(void) {
  enum { COUNT = 32 << 20 };
  static int32_t x[COUNT];
  galop_comm_t *comm = join(NULL, 0);
  memset(x, rank + 1, sizeof x);
  size_t before = resident_bytes();
  if (rank == 1)
    usleep(500000);
  if (rank < 2)
    CHECK(galop_comm_send(comm, INTS(x, rank ? 1 : COUNT), 2, NULL) == GALOP_OK);
  if (rank == 2) {
    CHECK(galop_comm_recv(comm, INTS(x, 1), 1, NULL) == GALOP_OK);
    CHECK(resident_bytes() < before + (16 << 20));
    CHECK(!galop_comm_recv(comm, INTS(x, COUNT), 0, NULL) && x[COUNT - 1] == 0x01010101);
  }
  galop_release(comm);
}

/* Two at once over halves of the job, then one over all of it. */
static void sessions(void) {
  MPI_Comm comms[2] = {MPI_COMM_NULL, MPI_COMM_WORLD};
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &comms[0]);
  for (int i = 0; i < 2; i++) {
    galop_session_options_t options = {
        .struct_size = sizeof options, .mode = GALOP_MODE_MPI, .mpi_comm = &comms[i]};
    galop_session_t *session = NULL;
    galop_ref_t *function = NULL, *size = NULL;
    galop_value_t value = galop_none();
    CHECK(galop_session_create(&options, &session) == GALOP_OK);
    CHECK((session != NULL) == (rank < 2 - i));
    CHECK(!session || (!galop_session_function(session, NULL, "world_size", &function) &&
                       !galop_session_call(session, function, NULL, 0, &size) &&
                       !galop_session_get(session, size, 1, &value) &&
                       value.as.integer == 2 + 2 * i && !galop_session_close(session)));
    galop_release(size);
    galop_release(function);
    galop_release(session);
  }
  MPI_Comm_free(&comms[0]);
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*run)(void);
    int level;
  } cases[] = {
      {"adopt", adopt, MPI_THREAD_SINGLE},          {"places", places, MPI_THREAD_SINGLE},
      {"failures", failures, MPI_THREAD_SINGLE},    {"progress", progress, MPI_THREAD_SINGLE},
      {"fates", fates, MPI_THREAD_SINGLE},          {"bounded", bounded, MPI_THREAD_SINGLE},
      {"sessions", sessions, MPI_THREAD_SERIALIZED}};
  for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++) {
    if (strcmp(argv[1], cases[i].name) != 0)
      continue;
    MPI_Init_thread(NULL, NULL, cases[i].level, &(int){0});
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    setenv("GALOP_HOST", rank < 2 ? "first" : "second", 1);
    cases[i].run();
    return MPI_Finalize();
  }
  return 2;
}
