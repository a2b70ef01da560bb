#include "memory/driver_frees.h"

#include "base/error.h"
#include "device/cuda_driver.h"
#include "device/device.h"

#include <stdlib.h>

typedef struct freer {
  struct freer *next;
  galop_stream_t *stream; /* a weak reference */
} freer_t;

/* One list for all pools, since several resources may stand for the same one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static freer_t *freers;
static size_t count, count_after_pruning;

/* With the event done this returns at once, and shows the driver that it is. */
static galop_status_t tell_driver(const galop_event_t *event) {
  if (!event->handle)
    return GALOP_OK;
  return CUDA_RELAXED(CUDA_CALL(event->device.device_id, cuEventSynchronize, event->handle));
}

static void prune(void) {
  for (freer_t **link = &freers, *freer; (freer = *link);) {
    galop_event_t *mark = NULL;
    if (freer->stream->has_ended && stream_has_passed(freer->stream, &mark, false)) {
      tell_driver(mark);
      *link = freer->next;
      stream_release_weak(freer->stream);
      free(freer);
      count--;
    } else {
      link = &freer->next;
    }
    galop_release(mark);
  }
  count_after_pruning = count;
}

void driver_frees_note(galop_stream_t *stream) {
  if (stream->has_freed_to_driver)
    return;
  pthread_mutex_lock(&lock);
  if (count >= 2 * count_after_pruning)
    prune();
  freer_t *freer = stream->has_freed_to_driver ? NULL : malloc(sizeof *freer);
  if (freer) { /* else its next free tries again */
    *freer = (freer_t){freers, stream_retain_weak(stream)};
    freers = freer;
    count++;
    stream->has_freed_to_driver = true;
  }
  pthread_mutex_unlock(&lock);
}

galop_status_t driver_frees_await(int gpu) {
  pthread_mutex_lock(&lock);
  galop_event_t **marks = calloc(count + 1, sizeof(galop_event_t *)), **end = marks;
  galop_status_t status = marks ? GALOP_OK : FAIL_MEMORY();
  for (const freer_t *freer = freers; freer && status == GALOP_OK; freer = freer->next)
    if (freer->stream->device.device_id == gpu)
      status = stream_mark(freer->stream, end++);
  pthread_mutex_unlock(&lock);
  for (galop_event_t **mark = marks; mark != end; galop_release(*mark++))
    if (status == GALOP_OK && (status = galop_event_sync(*mark, 0)) == GALOP_OK)
      status = tell_driver(*mark);
  free(marks);
  return status;
}
