/* Calls made without the GIL. */
#include "core.h"

#include <time.h>

static _Thread_local wait_t *innermost;

/* Runs Python's signal handlers, and gives up if one raises. Short waits never take the GIL. */
static bool is_interrupted(void *context) {
  const int64_t second_ns = 1000000000, interval_ns = second_ns / 50;
  wait_t *wait = context;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  int64_t now_ns = now.tv_sec * second_ns + now.tv_nsec;
  if (wait->interrupted || now_ns < wait->next_look_ns)
    return wait->interrupted;
  if (wait->next_look_ns) {
    galop_interrupt_set(NULL, NULL); /* a handler may call Galop */
    PyEval_RestoreThread(wait->thread);
    wait->interrupted = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
    galop_interrupt_set(is_interrupted, wait);
  }
  wait->next_look_ns = now_ns + interval_ns;
  return wait->interrupted;
}

static bool claim(object_t *object) {
  if (!object_check(object))
    return false;
  if (object->busy)
    return check(GALOP_FAIL(GALOP_ERR_STATE, "the %s is in use by another thread or an outer call",
                            object->kind == KIND_SESSION     ? "session"
                            : object->kind == KIND_BOOTSTRAP ? "bootstrap"
                                                             : "communicator"));
  object->busy = true;
  return true;
}

bool wait_begin(wait_t *wait) {
  bool begun = !wait->claimed || claim(wait->claimed);
  wait->outer = innermost;
  innermost = wait;
  if (begun && wait->interruptible)
    galop_interrupt_set(is_interrupted, wait);
  wait->thread = begun ? PyEval_SaveThread() : NULL;
  return begun;
}

bool wait_end(galop_status_t status) {
  wait_t *wait = innermost;
  innermost = wait->outer;
  if (!wait->thread)
    return false;
  if (wait->interruptible)
    galop_interrupt_set(NULL, NULL);
  PyEval_RestoreThread(wait->thread);
  object_t *claimed = wait->claimed;
  if (claimed)
    claimed->busy = false;
  if (PyErr_Occurred()) /* from a signal handler or a callback, which is the better cause */
    return false;
  if (claimed && claimed->kind == KIND_SESSION)
    wait->source.session = claimed->handle;
  if (status != GALOP_OK)
    raise_error(status, &wait->source);
  return status == GALOP_OK;
}
