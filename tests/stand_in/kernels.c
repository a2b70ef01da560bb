/* Modules and launches. No kernel runs, but the addresses in its arguments are checked. */
#include "driver.h"
#include "module/cuda_image.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

enum { GLOBAL_BYTES = 1 };

struct CUfunc_st {
  CUmodule module;
  char *name;
  size_t count, *offsets; /* of its parameters, and of their end */
  uint32_t *sizes;
  CUfunction next;
};

struct CUmod_st {
  handle_t handle;
  CUfunction functions;
  block_t *global;
};

typedef struct replacement {
  char *name;
  void (*body)(int gpu, void **parameters);
  struct replacement *next;
} replacement_t;

/* An image that has been loaded before. Its functions belong to no module. */
typedef struct known_image {
  galop_bytes_t code;
  CUfunction functions;
  struct known_image *next;
} known_image_t;

static replacement_t *replacements;
static known_image_t *known_images;

void stand_in_replace_kernel(const char *name, void (*body)(int gpu, void **parameters)) {
  replacement_t *replacement = allocate(sizeof *replacement);
  lock();
  *replacement = (replacement_t){strdup(name), body, replacements};
  replacements = replacement;
  unlock();
}

static galop_bytes_t extent_of(const char *image) {
  if (strncmp(image, ELFMAG, SELFMAG) == 0) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    return (galop_bytes_t){image, MAX(header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr),
                                      header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr))};
  }
  if (!fatbin_has_magic((galop_bytes_t){image, strnlen(image, sizeof(uint32_t))}))
    return (galop_bytes_t){image, strlen(image)};
  const uint64_t *words = (const uint64_t *)image;
  return (galop_bytes_t){image, (words[0] >> 48) + words[1]};
}

static bool has_code_for_host(galop_bytes_t image) {
  targets_t targets = {""};
  cuda_image_list_targets(image, &targets);
  for (const char *at = targets.text; (at = strchr(at, '_')); at++) {
    long capability = strtol(at + 1, NULL, 10);
    bool is_ptx = at[-1] == 'e';
    if (capability <= host.capability && (is_ptx || capability / 10 == host.capability / 10))
      return true;
  }
  return false;
}

static CUfunction function_named(CUfunction function, galop_bytes_t name) {
  while (function &&
         (strlen(function->name) != name.size || memcmp(function->name, name.data, name.size) != 0))
    function = function->next;
  return function;
}

static galop_status_t add_function(void *context, const found_kernel_t *kernel) {
  CUfunction *functions = context;
  if (function_named(*functions, kernel->name))
    return GALOP_OK;
  size_t count = kernel->has_sizes ? kernel->count : 0;
  CUfunction function = allocate(sizeof *function);
  *function = (struct CUfunc_st){NULL,
                                 strndup(kernel->name.data, kernel->name.size),
                                 count,
                                 allocate((count + 1) * sizeof(size_t)),
                                 allocate((count + 1) * sizeof(uint32_t)),
                                 *functions};
  for (size_t i = 0; i < count; i++) {
    function->sizes[i] = kernel->sizes[i];
    function->offsets[i + 1] = function->offsets[i] + round_up(kernel->sizes[i], 16);
  }
  *functions = function;
  return GALOP_OK;
}

/* NULL if it is corrupt. Each image is read once: under a sanitizer, reading Galop's kernels anew
 * for each GPU would hold the last rank up for seconds. */
static const known_image_t *read_image(galop_bytes_t code) {
  for (const known_image_t *known = known_images; known; known = known->next)
    if (known->code.size == code.size && memcmp(known->code.data, code.data, code.size) == 0)
      return known;
  CUfunction functions = NULL;
  if (cuda_image_visit("", code, &(kernel_visitor_t){add_function, (void *)&functions, NULL}))
    return NULL;
  known_image_t *known = allocate(sizeof *known);
  code.data = memcpy(allocate(code.size), code.data, code.size);
  *known = (known_image_t){code, functions, known_images};
  return known_images = known;
}

/* Loading and unloading wait for the GPU's work, as they can with the real driver. */
CUresult cuModuleLoadDataEx(CUmodule *out, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
  ENTER_CONTEXT();
  galop_bytes_t code = extent_of(image);
  NEED(host.driver_version / 1000 >= CUDA_VERSION / 1000, INVALID_IMAGE);
  NEED(has_code_for_host(code), NO_BINARY_FOR_GPU);
  gpu_drain(current);
  const known_image_t *known = read_image(code);
  NEED(known, INVALID_IMAGE);
  CUmodule module = *out = handle_new("module", current, sizeof *module);
  for (CUfunction each = known->functions; each; each = each->next) {
    CUfunction function = memcpy(allocate(sizeof *each), each, sizeof *each);
    function->module = module;
    function->next = module->functions;
    module->functions = function;
  }
  return CUDA_SUCCESS;
}

static CUresult check_module(CUmodule module) {
  handle_check(module, "module");
  return module->handle.gpu == current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER();
  TRY(check_module(module));
  gpu_drain(current);
  module->handle.is_alive = false;
  if (module->global)
    block_free(module->global);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER();
  TRY(check_module(module));
  *function = function_named(module->functions, (galop_bytes_t){name, strlen(name)});
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* Any name gives the same flag, which is false. */
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
  ENTER();
  pages_t *pages;
  TRY(check_module(module));
  if (!module->global) {
    TRY(pages_create(current, GLOBAL_BYTES, &pages));
    module->global = block_map(PLAIN, pages, NULL, GLOBAL_BYTES, 0);
  }
  *address = (uintptr_t)module->global->base;
  *bytes = GLOBAL_BYTES;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunctionCount(unsigned *count, CUmodule module) {
  ENTER();
  TRY(check_module(module));
  *count = 0;
  for (CUfunction function = module->functions; function; function = function->next)
    ++*count;
  return CUDA_SUCCESS;
}

CUresult cuModuleEnumerateFunctions(CUfunction *functions, unsigned count, CUmodule module) {
  ENTER();
  TRY(check_module(module));
  for (CUfunction function = module->functions; function && count--; function = function->next)
    *functions++ = function;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction function) {
  *name = function->name;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *bytes) {
  NEED(index < function->count, INVALID_VALUE);
  *offset = function->offsets[index];
  *bytes = function->sizes[index];
  return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction function) {
  ENTER();
  return check_module(function->module);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  ENTER();
  *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return check_module(function->module);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  ENTER();
  return check_module(function->module);
}

typedef struct launch {
  work_t work;
  CUfunction function;
  _Alignas(16) char arguments[];
} launch_t;

static void run_launch(work_t *work, gpu_t *gpu) {
  launch_t *launch = (launch_t *)work;
  CUfunction function = launch->function;
  handle_check(function->module, "module");
  for (size_t at = 0; at < function->offsets[function->count]; at += sizeof(void *)) {
    void *word;
    memcpy((void *)&word, launch->arguments + at, sizeof word);
    if (memory_is_known(word))
      memory_check(gpu, word, 1, function->name);
  }
  const replacement_t *replacement = replacements;
  while (replacement && strcmp(replacement->name, function->name) != 0)
    replacement = replacement->next;
  if (!replacement)
    return;
  void *parameters[MAX_PARAMETERS];
  for (size_t i = 0; i < function->count; i++)
    parameters[i] = launch->arguments + function->offsets[i];
  unlock();
  replacement->body(gpu->id, parameters);
  lock();
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
  ENTER();
  CUstream stream = config->hStream;
  uint64_t threads = (uint64_t)config->blockDimX * config->blockDimY * config->blockDimZ;
  TRY(stream_find(&stream));
  TRY(check_module(function->module));
  NEED(config->gridDimX && config->gridDimY && config->gridDimZ && threads && threads <= 1024,
       INVALID_VALUE);
  size_t bytes = sizeof(launch_t) + function->offsets[function->count];
  launch_t *launch = allocate(bytes);
  *launch = (launch_t){{.run = run_launch, .bytes = bytes}, function};
  for (size_t i = 0; i < function->count; i++)
    memcpy(launch->arguments + function->offsets[i], parameters[i], function->sizes[i]);
  note(function->name, current->id);
  CUresult result = stream_add(stream, &launch->work);
  free(launch);
  return result;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  CUlaunchConfig config = {grid_x,  grid_y,       grid_z, block_x, block_y,
                           block_z, shared_bytes, stream, NULL,    0};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}
