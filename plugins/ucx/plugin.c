/* The table of a link, and closing those that are still open when the process exits. */
#include "link.h"

#include "base/error.h"

#include <galop/module.h>

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over the library and the list */
static LIST_HEAD(, link) links;

/* Other threads may still call during the exit, and then find nothing to do. */
#define LOCKED(call)                                                                               \
  __extension__({                                                                                  \
    link_t *link = (link_t *)transport;                                                            \
    pthread_mutex_lock(&link->lock);                                                               \
    galop_status_t status = link->worker ? (call) : GALOP_OK;                                      \
    pthread_mutex_unlock(&link->lock);                                                             \
    status;                                                                                        \
  })

static galop_status_t begin(transport_t *transport, int rank, int size, uint32_t generation) {
  return LOCKED(link_begin(link, rank, size, generation));
}

static galop_status_t meet(transport_t *transport, int rank, uint32_t generation,
                           const card_t *card) {
  return LOCKED(link_meet(link, rank, generation, card));
}

static galop_status_t send_message(transport_t *transport, int to, message_t *message) {
  return LOCKED(link_send(link, to, message));
}

static galop_status_t receive_message(transport_t *transport, message_t **out) {
  return LOCKED(link_receive(link, out));
}

static void cut(transport_t *transport, int rank) {
  LOCKED((link_cut(link, rank), GALOP_OK));
}

/* A forked child shares the sockets, and must leave them alone. */
static void close_if_ours(link_t *link) {
  if (link->opener != getpid())
    return;
  pthread_mutex_lock(&link->lock);
  link_close(link);
  pthread_mutex_unlock(&link->lock);
}

static void close_link(transport_t *transport) {
  link_t *link = (link_t *)transport;
  close_if_ours(link);
  pthread_mutex_lock(&lock);
  LIST_REMOVE(link, all);
  pthread_mutex_unlock(&lock);
  free((void *)transport->delivered);
  free(link);
}

static void close_at_exit(void) {
  if (pthread_mutex_trylock(&lock) != 0) /* a fork may have left it held */
    return;
  for (link_t *link = LIST_FIRST(&links); link; link = LIST_NEXT(link, all))
    close_if_ours(link);
  pthread_mutex_unlock(&lock);
}

static galop_status_t open_locked(const char *interface, link_t **out) {
  static bool closes_at_exit;
  GALOP_TRY(library_open());
  if (!closes_at_exit && !(closes_at_exit = atexit(close_at_exit) == 0))
    return FAIL_MEMORY();
  link_t *link = *out = calloc(1, sizeof *link);
  if (!link)
    return FAIL_MEMORY();
  link->transport = (transport_t){.any_thread = true,
                                  .send = send_message,
                                  .receive = receive_message,
                                  .close = close_link,
                                  .begin = begin,
                                  .meet = meet,
                                  .cut = cut};
  link->opener = getpid();
  pthread_mutex_init(&link->lock, NULL);
  LIST_INSERT_HEAD(&links, link, all);
  return link_open(link, *interface ? interface : NULL);
}

/* Takes the name of a network interface or "", and the library's version. */
static galop_status_t open_transport(void *context, const galop_value_t *args, int32_t count,
                                     galop_value_t *result) {
  const char *interface, *version;
  link_t *link = NULL;
  GALOP_TRY(galop_unpack(args, count, "ss", &interface, &version));
  if (strcmp(version, GALOP_VERSION) != 0)
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "the UCX plug-in is of Galop %s, and the library of %s",
                      GALOP_VERSION, version);
  pthread_mutex_lock(&lock);
  galop_status_t status = open_locked(interface, &link);
  pthread_mutex_unlock(&lock);
  if (status == GALOP_OK)
    *result = (galop_value_t){.type = GALOP_TYPE_POINTER, .as.pointer = link};
  else if (link)
    close_link(&link->transport);
  return status;
}

static galop_status_t check(void *context, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  pthread_mutex_lock(&lock);
  galop_status_t status = library_open();
  pthread_mutex_unlock(&lock);
  GALOP_TRY(status);
  char version[64];
  snprintf(version, sizeof version, "UCX %s", ucx.ucp_get_version_string());
  return galop_string_create(version, strlen(version), result);
}

GALOP_MODULE({"open", open_transport}, {"check", check})
