/* This process's part in an MPI job: starting MPI, opening and closing links, and ending.
 *
 * Closing a link is local, so a closed one stays here until every rank has said farewell, at the
 * latest when MPI ends. If a rank may never do so, MPI_Finalize would wait for ever, so a process
 * that exits ends the whole job instead. Merely leaving would let a launcher report success. */
#include "link.h"

#include "base/error.h"
#include "base/wait.h"

#include <galop/module.h>

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

/* Over all MPI calls, so that MPI_THREAD_SERIALIZED is enough. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static link_t *links;
static bool started, ended;
static MPI_Comm *abandoned_copy; /* that MPI may yet write, if a rank came too late */

static galop_status_t fail_ended(void) {
  return GALOP_FAIL(GALOP_ERR_STATE, "MPI has been finalized");
}

static void nap(stopwatch_t *waited) {
  nanosleep(&(struct timespec){.tv_nsec = MIN(stopwatch_read(waited) / 32, 10 * MILLISECOND)},
            NULL);
}

static galop_status_t send_message(transport_t *transport, int to, message_t *message) {
  pthread_mutex_lock(&lock);
  galop_status_t status = ended ? fail_ended() : link_send((link_t *)transport, to, message);
  pthread_mutex_unlock(&lock);
  return status;
}

static galop_status_t receive_message(transport_t *transport, message_t **out) {
  pthread_mutex_lock(&lock);
  galop_status_t status = ended ? fail_ended() : link_receive((link_t *)transport, out);
  pthread_mutex_unlock(&lock);
  return status;
}

static void free_drained_links(void) {
  for (link_t **at = &links, *link; (link = *at);) {
    if (link->closed && link_drain(link)) {
      *at = link->next;
      link_free(link);
    } else {
      at = &link->next;
    }
  }
}

static void close_link(transport_t *transport) {
  pthread_mutex_lock(&lock);
  if (!ended) {
    link_close((link_t *)transport);
    free_drained_links();
  }
  pthread_mutex_unlock(&lock);
}

/* Waits as MPI_Finalize would, but only a second for ranks in doubt. False if it gave up. */
static bool end_links(bool failing) {
  if (ended)
    return true;
  ended = true;
  for (link_t *link = links; link; link = link->next) {
    if (failing && !link->closed)
      atomic_store(&link->transport.doubtful, true);
    link_close(link);
  }
  for (stopwatch_t waited = {0};; nap(&waited)) {
    bool drained = true, doubtful = false;
    for (link_t *link = links; link; link = link->next)
      if (!link_drain(link)) {
        drained = false;
        doubtful |= atomic_load(&link->transport.doubtful);
      }
    if (drained || (doubtful && waited.elapsed_ns > SECOND))
      return drained && !abandoned_copy;
  }
}

/* MPI_Finalize calls this first, by deleting an attribute of MPI_COMM_SELF. */
static int before_finalize(MPI_Comm self, int key, void *value, void *context) {
  pthread_mutex_lock(&lock);
  end_links(false);
  pthread_mutex_unlock(&lock);
  return MPI_SUCCESS;
}

static void finalize_at_exit(int exit_status, void *context) {
  pthread_mutex_lock(&lock);
  bool was_finalized = ended, drained = end_links(exit_status != 0);
  pthread_mutex_unlock(&lock);
  if (was_finalized)
    return;
  fflush(NULL);
  if (drained)
    MPI_Finalize();
  else
    MPI_Abort(MPI_COMM_WORLD, exit_status ? exit_status : 1);
}

static galop_status_t start_mpi(void) {
  int initialized, finalized, key;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (finalized || ended)
    return fail_ended();
  if (started)
    return GALOP_OK;
  if (!initialized) {
    GALOP_TRY(mpi_status(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &(int){0}),
                         "MPI_Init_thread"));
    if (on_exit(finalize_at_exit, NULL) != 0)
      return FAIL_MEMORY();
  }
  started = true;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, before_finalize, &key, NULL);
  GALOP_TRY(mpi_status(MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL), "MPI_Comm_set_attr"));
  MPI_Comm_free_keyval(&key);
  return GALOP_OK;
}

/* Lets go of the lock between polls. */
static galop_status_t duplicate(MPI_Comm comm, int64_t timeout_ns, MPI_Comm *out) {
  int is_inter, done = 0;
  if (comm == MPI_COMM_NULL || MPI_Comm_test_inter(comm, &is_inter) != MPI_SUCCESS || is_inter)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the MPI communicator is null, or joins two groups");
  MPI_Request request;
  MPI_Comm *copy = malloc(sizeof(MPI_Comm));
  if (!copy)
    return FAIL_MEMORY();
  galop_status_t status = mpi_status(MPI_Comm_idup(comm, copy, &request), "MPI_Comm_idup");
  for (stopwatch_t waited = {0}; status == GALOP_OK && !done;) {
    free_drained_links();
    status = mpi_status(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    if (!done && waited.elapsed_ns > timeout_ns) {
      abandoned_copy = copy;
      return GALOP_FAIL(GALOP_ERR_TIMEOUT, "not every MPI rank has come to Galop after %.3g s",
                        to_seconds(timeout_ns));
    }
    pthread_mutex_unlock(&lock);
    nap(&waited);
    pthread_mutex_lock(&lock);
  }
  *out = *copy;
  free(copy);
  return status;
}

static galop_status_t open_link(const MPI_Comm *given, int64_t timeout_ns, link_t **out) {
  int level, initialized;
  MPI_Comm comm;
  MPI_Initialized(&initialized);
  if (given && !initialized)
    return GALOP_FAIL(GALOP_ERR_STATE, "an MPI communicator was given, but MPI is not initialized");
  GALOP_TRY(start_mpi());
  GALOP_TRY(duplicate(given ? *given : MPI_COMM_WORLD, timeout_ns, &comm));
  GALOP_TRY(link_create(comm, out));
  MPI_Query_thread(&level);
  transport_t *transport = &(*out)->transport;
  transport->any_thread = level >= MPI_THREAD_SERIALIZED;
  transport->send = send_message;
  transport->receive = receive_message;
  transport->close = close_link;
  (*out)->next = links;
  links = *out;
  return GALOP_OK;
}

/* Takes a pointer to an MPI_Comm or NULL, a timeout in nanoseconds, and the library's version. */
static galop_status_t open_transport(void *context, const galop_value_t *args, int32_t count,
                                     galop_value_t *result) {
  void *comm;
  int64_t timeout_ns;
  const char *version;
  link_t *link;
  GALOP_TRY(galop_unpack(args, count, "pis", &comm, &timeout_ns, &version));
  if (strcmp(version, GALOP_VERSION) != 0)
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "the MPI plug-in is of Galop %s, and the library of %s",
                      GALOP_VERSION, version);
  pthread_mutex_lock(&lock);
  galop_status_t status = open_link(comm, timeout_ns, &link);
  pthread_mutex_unlock(&lock);
  if (status == GALOP_OK)
    *result = (galop_value_t){.type = GALOP_TYPE_POINTER, .as.pointer = &link->transport};
  return status;
}

static galop_status_t check(void *context, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
  GALOP_TRY(mpi_status(MPI_Get_library_version(text, &(int){0}), "MPI_Get_library_version"));
  size_t length = 0;
  for (const char *letter = text; *letter && *letter != ',' && *letter != '\n'; letter++)
    if ((*letter != ' ' && *letter != '\t') || (length && text[length - 1] != ' '))
      text[length++] = *letter == '\t' ? ' ' : *letter;
  return galop_string_create(text, length, result);
}

GALOP_MODULE({"open", open_transport}, {"check", check})
