/* Process workers follow the controller's working folder, which thread workers share, so that a
 * relative path names the same file in both. Looking at the folder takes a system call, so the
 * controller does so only before commands that may carry a path. */
#ifndef GALOP_SESSION_FOLDER_H
#define GALOP_SESSION_FOLDER_H

#include <galop/session.h>

#include <sys/types.h>

/* Tells folders apart, whatever they are called. Zero if the folder cannot be examined. */
typedef struct folder {
  dev_t device;
  ino_t inode;
} folder_t;

folder_t folder_current(void);

/* On the controller: queues a move of process workers, if the folder has changed. */
galop_status_t folder_share(galop_session_t *session);

/* On a worker: makes that move. */
galop_status_t folder_follow(const char *path, pid_t controller);

#endif
