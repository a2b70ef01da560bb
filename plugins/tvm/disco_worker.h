/* What TVM's C++ code can know of the worker that runs it. */
#ifndef GALOP_PLUGINS_TVM_DISCO_WORKER_H
#define GALOP_PLUGINS_TVM_DISCO_WORKER_H

#include <galop/session.h>

/* Finds Disco's state in TVM's libraries, and tells the paged KV cache of groups. */
galop_status_t disco_worker_start(void);

/* Makes DiscoWorker::ThreadLocal() describe `worker`, which is this thread's, until it ends. */
galop_status_t disco_worker_adopt(const galop_worker_t *worker);

#endif
