#include "module/nvrtc.h"

#include "base/error.h"
#include "base/log.h"
#include "base/python_sites.h"
#include "base/symbols.h"
#include "module/code_cache.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <nvrtc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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
static char library_path[PATH_MAX];
static char header_folders[4][PATH_MAX + 16]; /* beside the library, and of Galop's toolkit */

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
  const char *toolkit = "";
  if (dladdr(*(void **)&nvrtc.nvrtcGetPTX, &found) && realpath(found.dli_fname, library_path))
    toolkit = dirname(dirname(memcpy(path, library_path, sizeof path)));
  for (size_t i = 0; i < LENGTH(header_folders); i++)
    text_append(header_folders[i], sizeof *header_folders, "%s/include%s",
                i < 2 ? toolkit : CUDA_FOLDER, i % 2 ? "/cccl" : "");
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
  char target[64];
  snprintf(target, sizeof target, "--gpu-architecture=%s", arch ? arch : "");
  char includes[LENGTH(header_folders)][sizeof *header_folders + 2] = {0};
  for (size_t i = 0; i < LENGTH(includes); i++)
    text_append(includes[i], sizeof *includes, "-I%s", header_folders[i]);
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

typedef struct job {
  const char *origin, *source, *arch, *const *flags;
} job_t;

static galop_status_t run_job(const void *context, galop_value_t *out) {
  const job_t *job = context;
  const char *arch = job->arch;
  nvrtcProgram program;
  log_line(LOG_INFO, "compiling %s with NVRTC", job->origin);
  GALOP_TRY(nvrtc_status(nvrtc.nvrtcCreateProgram(&program, job->source, job->origin,
                                                  LENGTH(headers), headers, header_names)));
  galop_status_t status = compile(program, job->source, arch, job->flags);
  if (status == GALOP_OK)
    status = take_image(program, arch && strncmp(arch, "sm_", 3) == 0, out);
  else
    report_log(program);
  nvrtc.nvrtcDestroyProgram(&program);
  if (status == GALOP_OK)
    return GALOP_OK;
  return GALOP_FAIL(status, "cannot compile %s%s%s: %s", job->origin, arch ? " for " : "",
                    arch ? arch : "", galop_error_message());
}

/* Whether it may read a header that is not the toolkit's. Such a one can change unnoticed. */
static bool has_own_headers(const job_t *job) {
  for (const char *const *flag = job->flags; flag && *flag; flag++)
    if (strstr(*flag, "-I") || strstr(*flag, "include"))
      return true;
  for (const char *at = job->source; (at = strchr(at, '#'));) {
    at += 1 + strspn(at + 1, " \t");
    if (strncmp(at, "include", strlen("include")) != 0)
      continue;
    at += strlen("include");
    at += strspn(at, " \t");
    if (at[0] != '<' || at[1] == '/' || at[1] == '.')
      return true;
  }
  return false;
}

static void print_stamp(FILE *to, const char *path) {
  struct stat info = {0};
  stat(path, &info);
  fprintf(to, "%s %jd %jd\n", path, (intmax_t)info.st_size, (intmax_t)info.st_mtime);
}

/* All that the code depends on. Galop's version stands for the options that it adds. */
static void print_key(FILE *to, const job_t *job) {
  fprintf(to, "Galop %s\n", GALOP_VERSION);
  print_stamp(to, library_path);
  for (size_t i = 0; i < LENGTH(header_folders); i++)
    print_stamp(to, header_folders[i]);
  fprintf(to, "%s%c%s%c%s%c", job->origin, 0, job->arch ? job->arch : "", 0, job->source, 0);
  for (const char *const *flag = job->flags; flag && *flag; flag++)
    fprintf(to, "%s%c", *flag, 0);
}

galop_status_t nvrtc_compile(const char *origin, const char *source, const char *arch,
                             const char *const *flags, galop_value_t *out) {
  const job_t job = {origin, source, arch, flags};
  GALOP_TRY(nvrtc_open());
  if (has_own_headers(&job))
    return run_job(&job, out);
  char *key = NULL;
  size_t size;
  FILE *stream = open_memstream(&key, &size);
  if (!stream)
    return FAIL_MEMORY();
  print_key(stream, &job);
  bool is_whole = !ferror(stream);
  galop_status_t status = fclose(stream) == 0 && is_whole
                              ? code_cache_get((galop_bytes_t){key, size}, run_job, &job, out)
                              : FAIL_MEMORY();
  free(key);
  return status;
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
