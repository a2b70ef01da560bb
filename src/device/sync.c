/* Waiting for a whole device. On a GPU that would spoil any capture, so it waits for Galop's own.
 */
#include "base/object.h"
#include "base/wait.h"
#include "device/device.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int captures;
static _Thread_local int own_captures;

void device_count_capture(int change) {
  pthread_mutex_lock(&lock);
  captures += change;
  own_captures += change;
  pthread_mutex_unlock(&lock);
}

static galop_status_t mark_device(galop_event_t *event, int64_t timeout_ns) {
  for (waiter_t waiter = waiter_start(NULL, true);;) {
    pthread_mutex_lock(&lock);
    bool is_clear = captures == 0;
    galop_status_t status =
        is_clear ? event->ops->event_record_all(event->device.device_id, event->handle) : GALOP_OK;
    pthread_mutex_unlock(&lock);
    if (is_clear)
      return status;
    if (waiter_pause(&waiter))
      GALOP_TRY(wait_check_cancelled());
    if (own_captures || waiter_elapsed(&waiter) > timeout_ns)
      return GALOP_FAIL(GALOP_ERR_STATE, "cannot wait for %s while a graph is being captured",
                        device_name(event->device).text);
  }
}

galop_status_t galop_device_sync(DLDevice device, double timeout) {
  int64_t timeout_ns;
  galop_event_t *event;
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  GALOP_TRY(galop_event_create(device, &event));
  galop_status_t status = event->ops->event_record_all ? mark_device(event, timeout_ns) : GALOP_OK;
  if (status == GALOP_OK)
    status = galop_event_sync(event, timeout);
  object_discard(event);
  return status;
}
