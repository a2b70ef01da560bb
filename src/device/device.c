/* Finding the table for a device. */
#include "device/device.h"

#include "base/error.h"
#include "base/sized.h"

#include <stdio.h>

static galop_status_t find_ops(DLDeviceType type, const device_ops_t **out) {
  if (type == kDLCPU) {
    *out = &cpu_device_ops;
    return GALOP_OK;
  }
  if (type != kDLCUDA)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "device type %d is neither CPU nor CUDA", (int)type);
#if GALOP_WITH_CUDA
  *out = &cuda_device_ops;
  return GALOP_OK;
#else
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "CUDA is unavailable: this Galop was built without it; "
                                           "install the CUDA toolkit and build again");
#endif
}

galop_status_t galop_device_count(DLDeviceType type, int *out) {
  REQUIRE(out);
  const device_ops_t *ops;
  GALOP_TRY(find_ops(type, &ops));
  return ops->count(out);
}

galop_status_t device_open(DLDevice device, const device_ops_t **out) {
  int count;
  GALOP_TRY(galop_device_count(device.device_type, &count));
  if (device.device_id < 0 || device.device_id >= count)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no device %s: this host has %d of that kind",
                      device_name(device).text, count);
  return find_ops(device.device_type, out);
}

galop_status_t galop_device_describe(DLDevice device, galop_device_info_t *info) {
  REQUIRE(info);
  const device_ops_t *ops;
  galop_device_info_t ours = {0};
  GALOP_TRY(device_open(device, &ops));
  GALOP_TRY(ops->describe(device.device_id, &ours));
  return sized_struct_write(info, &ours, sizeof ours);
}

device_name_t device_name(DLDevice device) {
  device_name_t name = {"cpu"};
  if (device.device_type == kDLCUDA)
    snprintf(name.text, sizeof name.text, "cuda:%d", device.device_id);
  else if (device.device_type == kDLCUDAHost || device.device_type == kDLCUDAManaged)
    snprintf(name.text, sizeof name.text, "%s:%d",
             device.device_type == kDLCUDAHost ? "pinned" : "managed", device.device_id);
  else if (device.device_type != kDLCPU)
    snprintf(name.text, sizeof name.text, "type%d:%d", (int)device.device_type, device.device_id);
  else if (device.device_id != 0)
    snprintf(name.text, sizeof name.text, "cpu:%d", device.device_id);
  return name;
}
