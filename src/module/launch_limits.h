/* Why the driver refused a launch. It says only that a value is invalid. */
#ifndef GALOP_MODULE_LAUNCH_LIMITS_H
#define GALOP_MODULE_LAUNCH_LIMITS_H

#include "device/cuda_driver.h"

#include <galop/kernel.h>

/* If `launch` is past a limit of the GPU or the kernel, says so ahead of this thread's message. */
void launch_limits_explain(const galop_launch_t *launch, CUfunction function, int gpu);

#endif
