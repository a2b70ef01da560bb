/* Relative paths, which are from the controller's working folder. Thread workers share that folder,
 * and process workers follow it. Looking at it takes a system call, so the controller does so only
 * before commands that may carry a path. Built-in functions get their paths made absolute, since
 * the folder may change before a thread runs the call, and an MPI rank has its own. */
#ifndef GALOP_SESSION_FOLDER_H
#define GALOP_SESSION_FOLDER_H

#include <galop/session.h>

#include <sys/types.h>

/* Tells folders apart, whatever they are called. Zero if the folder cannot be examined. */
typedef struct folder {
  dev_t device;
  ino_t inode;
} folder_t;

/* On the controller: queues a move of process workers, if the folder has changed. */
galop_status_t folder_share(galop_session_t *session);

/* Whether the built-in function of that name opens its first argument. */
bool function_takes_path(const char *name);

/* On the controller: prepares for any path in a call. If its arguments must change, gives new ones
 * for the caller to free. */
galop_status_t folder_prepare_call(galop_session_t *session, const galop_ref_t *function,
                                   const galop_value_t *args, int32_t count,
                                   galop_value_t **resolved);

/* On a worker: makes the move. */
galop_status_t folder_follow(const char *path, pid_t controller);

#endif
