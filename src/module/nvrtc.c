#include "module/nvrtc.h"

#include "base/error.h"
#include "base/python_sites.h"
#include "base/symbols.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <nvrtc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NVRTC_SONAME "libnvrtc.so." CUDA_MAJOR

#define NVRTC_SYMBOLS(X)                                                                           \
  X(nvrtcCompileProgram)                                                                           \
  X(nvrtcCreateProgram)                                                                            \
  X(nvrtcDestroyProgram)                                                                           \
  X(nvrtcGetCUBIN)                                                                                 \
  X(nvrtcGetCUBINSize)                                                                             \
  X(nvrtcGetErrorString)                                                                           \
  X(nvrtcGetNumSupportedArchs)                                                                     \
  X(nvrtcGetPTX)                                                                                   \
  X(nvrtcGetPTXSize)                                                                               \
  X(nvrtcGetProgramLog)                                                                            \
  X(nvrtcGetProgramLogSize)                                                                        \
  X(nvrtcGetSupportedArchs)

static struct {
#define NVRTC_POINTER(name) __typeof__(name) *(name);
  NVRTC_SYMBOLS(NVRTC_POINTER)
} nvrtc;

static char why_absent[MESSAGE_BYTES];
static char toolkit[PATH_MAX]; /* the folder above the library's, which has the headers */

/* NVRTC has no host headers. These stand for the two that device code most often includes. */
static const char *const header_names[] = {"cuda.h", "stdint.h"};
static const char *const headers[] = {
    "#pragma once\n"
    "typedef struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;\n",
    "#pragma once\n"
    "typedef signed char int8_t; typedef unsigned char uint8_t;\n"
    "typedef short int16_t; typedef unsigned short uint16_t;\n"
    "typedef int int32_t; typedef unsigned uint32_t;\n"
    "typedef long long int64_t; typedef unsigned long long uint64_t;\n"};

static void *open_library(void) {
  static const char *const places[] = {CUDA_FOLDER "/lib64/" NVRTC_SONAME,
                                       CUDA_FOLDER "/lib/" NVRTC_SONAME, NVRTC_SONAME};
  static const char *const wheels[] = {"nvidia/cu" CUDA_MAJOR "/lib/" NVRTC_SONAME,
                                       "nvidia/cuda_nvrtc/lib/" NVRTC_SONAME};
  const char *chosen = getenv("GALOP_NVRTC");
  if (chosen && *chosen)
    return dlopen(chosen, RTLD_NOW | RTLD_LOCAL);
  void *library = NULL;
  for (size_t i = 0; i < LENGTH(places) && !library; i++)
    library = dlopen(places[i], RTLD_NOW | RTLD_LOCAL);
  for (size_t i = 0; i < LENGTH(wheels) && !library; i++)
    library = python_sites_dlopen(wheels[i]);
  return library;
}

static void open_once(void) {
#define NVRTC_SYMBOL(name) SYMBOL(nvrtc, name)
  static const symbol_t symbols[] = {NVRTC_SYMBOLS(NVRTC_SYMBOL)};
  if (symbols_load(open_library(), symbols, LENGTH(symbols)) != GALOP_OK) {
    text_append(why_absent, sizeof why_absent, "%s", galop_error_message());
    return;
  }
  Dl_info found;
  char path[PATH_MAX];
  if (dladdr(*(void **)&nvrtc.nvrtcGetPTX, &found) && realpath(found.dli_fname, path))
    text_append(toolkit, sizeof toolkit, "%s", dirname(dirname(path)));
}

static galop_status_t nvrtc_open(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_once);
  if (*why_absent)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "compiling CUDA source needs NVRTC (%s); install the CUDA toolkit, or "
                      "nvidia-cuda-nvrtc and set GALOP_NVRTC to its " NVRTC_SONAME,
                      why_absent);
  return GALOP_OK;
}

static galop_status_t nvrtc_status(nvrtcResult result) {
  if (result == NVRTC_SUCCESS)
    return GALOP_OK;
  galop_error_set("%s", nvrtc.nvrtcGetErrorString(result));
  switch (result) {
  case NVRTC_ERROR_OUT_OF_MEMORY: return GALOP_ERR_MEMORY;
  case NVRTC_ERROR_INVALID_OPTION: return GALOP_ERR_ARGUMENT;
  case NVRTC_ERROR_COMPILATION: return GALOP_ERR_FORMAT;
  default: return GALOP_ERR_UNAVAILABLE;
  }
}

static galop_status_t compile(nvrtcProgram program, const char *source, const char *arch,
                              const char *const *flags) {
  char target[64], includes[4][PATH_MAX + 32];
  snprintf(target, sizeof target, "--gpu-architecture=%s", arch ? arch : "");
  for (size_t i = 0; i < LENGTH(includes); i++)
    snprintf(includes[i], sizeof includes[i], "-I%s/include%s", i < 2 ? toolkit : CUDA_FOLDER,
             i % 2 ? "/cccl" : "");
  const char *const ours[] = {
      includes[0], includes[1], includes[2], includes[3],
      "--disable-warnings", /* so that a failure's message begins with the error */
      "--device-as-default-execution-space", "--device-int128",
      "-DINFINITY=__builtin_bit_cast(float,0x7f800000)", arch ? target : NULL,
      /* TVM's source includes it only for nvcc, and still uses its tensor map. */
      strstr(source, "#include <cuda.h>") ? "--pre-include=cuda.h" : NULL};
  size_t count = 0;
  while (flags && flags[count])
    count++;
  const char **options = calloc(count + LENGTH(ours), sizeof *options);
  if (!options)
    return FAIL_MEMORY();
  for (size_t i = 0; i < count; i++)
    options[i] = flags[i];
  for (size_t i = 0; i < LENGTH(ours); i++)
    if (ours[i])
      options[count++] = ours[i];
  galop_status_t status = nvrtc_status(nvrtc.nvrtcCompileProgram(program, (int)count, options));
  free(options);
  return status;
}

/* Makes the compiler's log, if it has one, this thread's message. */
static void report_log(nvrtcProgram program) {
  size_t bytes = 0;
  nvrtc.nvrtcGetProgramLogSize(program, &bytes);
  char *log = bytes > 1 ? malloc(bytes) : NULL;
  if (log && nvrtc.nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS) {
    size_t length = strlen(log);
    while (length && log[length - 1] == '\n')
      log[--length] = 0;
    galop_error_set("%s", log);
  }
  free(log);
}

static galop_status_t take_image(nvrtcProgram program, bool as_cubin, galop_value_t *out) {
  size_t bytes = 0;
  GALOP_TRY(
      nvrtc_status((as_cubin ? nvrtc.nvrtcGetCUBINSize : nvrtc.nvrtcGetPTXSize)(program, &bytes)));
  if (bytes <= 1)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "those flags leave no code to load");
  char *image = malloc(bytes);
  if (!image)
    return FAIL_MEMORY();
  galop_status_t status =
      nvrtc_status((as_cubin ? nvrtc.nvrtcGetCUBIN : nvrtc.nvrtcGetPTX)(program, image));
  if (status == GALOP_OK)
    status = galop_bytes_create(image, as_cubin ? bytes : strnlen(image, bytes), out);
  free(image);
  return status;
}

galop_status_t nvrtc_compile(const char *origin, const char *source, const char *arch,
                             const char *const *flags, galop_value_t *out) {
  GALOP_TRY(nvrtc_open());
  nvrtcProgram program;
  GALOP_TRY(nvrtc_status(
      nvrtc.nvrtcCreateProgram(&program, source, origin, LENGTH(headers), headers, header_names)));
  galop_status_t status = compile(program, source, arch, flags);
  if (status == GALOP_OK)
    status = take_image(program, arch && strncmp(arch, "sm_", 3) == 0, out);
  else
    report_log(program);
  nvrtc.nvrtcDestroyProgram(&program);
  if (status == GALOP_OK)
    return GALOP_OK;
  return GALOP_FAIL(status, "cannot compile %s%s%s: %s", origin, arch ? " for " : "",
                    arch ? arch : "", galop_error_message());
}

galop_status_t nvrtc_arch_for(int capability, arch_t *out) {
  int count, known[128], best = 0;
  GALOP_TRY(nvrtc_open());
  GALOP_TRY(nvrtc_status(nvrtc.nvrtcGetNumSupportedArchs(&count)));
  if (count > (int)LENGTH(known) || nvrtc.nvrtcGetSupportedArchs(known) != NVRTC_SUCCESS)
    count = 0;
  for (int i = 0; i < count; i++)
    best = known[i] <= capability ? MAX(best, known[i]) : best;
  if (best && best < capability) /* a GPU that is newer than NVRTC: the driver compiles the PTX */
    snprintf(out->text, sizeof out->text, "compute_%d", best);
  else /* the suffix allows the instructions that only this architecture has */
    snprintf(out->text, sizeof out->text, "sm_%d%s", capability, capability >= 90 ? "a" : "");
  return GALOP_OK;
}
