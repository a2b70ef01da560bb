/* How open_session gets workers that act as other hosts. They all talk over loopback. */
#ifndef GALOP_TESTS_ACROSS_HOSTS_H
#define GALOP_TESTS_ACROSS_HOSTS_H

#include "check.h"

extern char **command_line;

/* Starts the case again as an MPI job, unless this is one of its ranks. */
void become_rank(int ranks);

/* Starts the workers of a GALOP_MODE_NETWORK session, and fills in what it needs to take them. */
void invite_workers(galop_session_options_t *options);

/* Starts one more for the latest such session, which acts as `host`. */
void invite_worker(int host);

#endif
