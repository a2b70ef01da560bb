/* What a test can ask of the stand-in driver, besides CUDA's own calls. docs/testing.md says what
 * it models. Calls are named without their version suffix, and kernels by their own names. */
#ifndef GALOP_TESTS_STAND_IN_H
#define GALOP_TESTS_STAND_IN_H

#include <stdbool.h>
#include <stddef.h>

enum { ANY_GPU = -1 };

/* How often this process has made a call with that GPU current, or queued a kernel on it. */
long stand_in_count(const char *name, int gpu);

/* `hook` runs first in every call, on the caller's thread, and may block. `gpu` is the current one,
 * or -1. If it gives a CUresult other than 0, the call fails with that. NULL removes it. */
void stand_in_intercept(int (*hook)(const char *call, int gpu));

/* From now on, `body` runs in stream order in place of that kernel, and may block. */
void stand_in_replace_kernel(const char *name, void (*body)(int gpu, void **parameters));

/* Whether kernels of that GPU may touch all of those bytes. */
bool stand_in_may_access(int gpu, const void *address, size_t bytes);

/* Whether this process has opened a context on that GPU. */
bool stand_in_has_context(int gpu);

/* How many there are of "stream", "event", "graph", "module", "pool", "pages" or "memory". */
long stand_in_alive(const char *kind);

#endif
