#ifndef GALOP_BASE_THREAD_H
#define GALOP_BASE_THREAD_H

#include <galop/status.h>

#include <pthread.h>

/* Starts a thread that leaves all signals to the application's own. */
galop_status_t thread_start(pthread_t *thread, void *(*body)(void *), void *argument);

#endif
