#ifndef GALOP_TESTS_THREAD_LOCAL_H
#define GALOP_TESTS_THREAD_LOCAL_H

enum { THREAD_LOCAL_BYTES = 40 };

char *thread_local_storage(void);

#endif
