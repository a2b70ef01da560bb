/* The part of NVML that tells the links between GPUs. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, LINKED = 0, NOT_SUPPORTED = 5 };

int nvmlInit_v2(void) {
  return SUCCESS;
}

/* The stand-in's UUIDs differ in their last digit. */
int nvmlDeviceGetHandleByUUID(const char *uuid, const char **device) {
  *device = strchr("0123456789abcdef", uuid[strlen(uuid) - 1]);
  return SUCCESS;
}

int nvmlDeviceGetP2PStatus(const char *device, const char *other, int capability, int *status) {
  const char *links = getenv("STAND_IN_LINKS");
  bool is_bridged = links && strcmp(links, "bridges") == 0 && *device / 2 == *other / 2;
  *status = !links || strcmp(links, "nvlink") == 0 || is_bridged ? LINKED : NOT_SUPPORTED;
  return SUCCESS;
}
