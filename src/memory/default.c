/* Each device's default resource. */
#include "base/error.h"
#include "device/device.h"
#include "memory/resource.h"

#include <stdlib.h>

typedef struct choice {
  struct choice *next;
  DLDevice device;
  galop_resource_t *resource;
} choice_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static choice_t *choices;

static choice_t *choice_for(DLDevice device) {
  choice_t *choice = choices;
  while (choice && !device_equal(choice->device, device))
    choice = choice->next;
  return choice;
}

galop_status_t galop_default_resource_retain(DLDevice device, galop_resource_t **out) {
  REQUIRE(out);
  pthread_mutex_lock(&lock);
  const choice_t *choice = choice_for(device);
  galop_resource_t *chosen = choice ? galop_retain(choice->resource) : NULL;
  pthread_mutex_unlock(&lock);
  if (!chosen)
    return galop_plain_resource_create(device, out);
  *out = chosen;
  return GALOP_OK;
}

galop_status_t galop_default_resource_set(DLDevice device, galop_resource_t *resource) {
  if (resource && !device_equal(resource->device, device))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a resource of %s cannot be the default of %s",
                      device_name(resource->device).text, device_name(device).text);
  galop_resource_t *replaced = NULL;
  pthread_mutex_lock(&lock);
  choice_t *choice = choice_for(device);
  if (!choice && (choice = malloc(sizeof *choice))) {
    *choice = (choice_t){choices, device, NULL};
    choices = choice;
  }
  if (choice) {
    replaced = choice->resource;
    choice->resource = galop_retain(resource);
  }
  pthread_mutex_unlock(&lock);
  galop_release(replaced);
  return choice ? GALOP_OK : FAIL_MEMORY();
}
