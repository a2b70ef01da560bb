#include "runtime.h"

#include "locate.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

/* The kind of an error from Galop is this and its status's name, so the status survives TVM. */
#define OUR_KIND "galop."

runtime_t tvm;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

void runtime_lock(void) {
  pthread_mutex_lock(&lock);
}

void runtime_unlock(void) {
  pthread_mutex_unlock(&lock);
}

/* Global, since compiled libraries leave TVM's symbols undefined. */
static void *open_in(const char *folder, const char *name) {
  char path[PATH_MAX + NAME_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return dlopen(path, RTLD_NOW | RTLD_GLOBAL);
}

static galop_status_t fail_to_open(void) {
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "cannot open TVM: %s; " HOW_TO_INSTALL, dlerror());
}

static galop_status_t open_ffi(const char *folder, tvm_version_t *version) {
  struct sigaction ours; /* tvm-ffi installs a handler that prints */
  sigaction(SIGSEGV, NULL, &ours);
  void *handle = open_in(folder, FFI_LIBRARY);
  sigaction(SIGSEGV, &ours, NULL);
  if (!handle)
    return fail_to_open();
#define FIND(result, name, parameters)                                                             \
  if (!(*(void **)&tvm.name = dlsym(handle, "TVMFFI" #name)))                                      \
    return fail_to_open();
  TVM_FUNCTIONS(FIND)
  tvm.GetVersion(version);
  if (version->major != ABI_MAJOR || version->minor != ABI_MINOR)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s has tvm-ffi %u.%u, and Galop needs %d.%d", folder,
                      version->major, version->minor, ABI_MAJOR, ABI_MINOR);
  return GALOP_OK;
}

/* TVM's wheel does not bring the CUDA runtime, which may be in another wheel. */
static void open_cuda(const installation_t *found) {
  static const char name[] = "libtvm_runtime_cuda.so";
  glob_t paths = {0};
  if (open_in(found->runtime, name))
    return;
  if (dlopen("libcuda.so.1", RTLD_LAZY) &&
      locate_matches(found->root, "nvidia/*/lib/libcudart.so.*", &paths))
    for (size_t i = 0; i < paths.gl_pathc; i++)
      dlopen(paths.gl_pathv[i], RTLD_LAZY);
  globfree(&paths);
  if (!open_in(found->runtime, name))
    snprintf(tvm.no_cuda, sizeof tvm.no_cuda, "%s", dlerror());
}

typedef struct release {
  char text[64];
} release_t;

/* A wheel's release is in the name of a folder beside it. Empty if there is no such wheel. */
static release_t release_of(const installation_t *found, const char *pattern) {
  glob_t paths = {0};
  release_t release = {""};
  if (*found->runtime && locate_matches(found->root, pattern, &paths)) {
    const char *folder = strrchr(paths.gl_pathv[0], '/'), *start = strchr(folder, '-') + 1;
    snprintf(release.text, sizeof release.text, "%.*s", (int)(strrchr(start, '.') - start), start);
  }
  globfree(&paths);
  return release;
}

/* The two wheels share a C++ interface that changes between releases. They are told by name, since
 * one of tvm-ffi's may report the next release. A build of TVM has its own tvm-ffi. */
static galop_status_t check_wheels(const installation_t *found, const char *wheel) {
  release_t ffi = release_of(found, "apache_tvm_ffi-*.dist-info");
  if (!*wheel || (fnmatch("0.27.*", wheel, 0) == 0 &&
                  (!*ffi.text || fnmatch("0.1.1[4-6]?(.*)", ffi.text, FNM_EXTMATCH) == 0)))
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                    "%s has apache-tvm %s with apache-tvm-ffi %s, and Galop needs 0.27 with "
                    "0.1.14 to 0.1.16: " HOW_TO_INSTALL,
                    found->root, wheel, ffi.text);
}

galop_status_t runtime_open(void) {
  installation_t found;
  tvm_version_t version;
  GALOP_TRY(locate_tvm(&found));
  release_t wheel = release_of(&found, "apache_tvm-*.dist-info");
  GALOP_TRY(check_wheels(&found, wheel.text));
  GALOP_TRY(open_ffi(found.ffi, &version));
  if (*found.runtime) {
    if (!(tvm.library = open_in(found.runtime, RUNTIME_LIBRARY)))
      return fail_to_open();
    /* These two are optional, but must come now: one that registered a name after the plug-in
     * had would end the process. */
    open_in(found.runtime, "libtvm_runtime_extra.so");
    open_cuda(&found);
  }
  const char *kind = *wheel.text ? "TVM " : *found.runtime ? "a build of TVM" : "no TVM runtime";
  snprintf(tvm.version, sizeof tvm.version, "%s%s, tvm-ffi %u.%u.%u", kind, wheel.text,
           version.major, version.minor, version.patch);
  return GALOP_OK;
}

galop_status_t runtime_require_all(const char *for_what) {
  if (tvm.library)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                    "%s needs TVM's runtime, and only tvm-ffi is installed: " HOW_TO_INSTALL,
                    for_what);
}

/* Copies `text` as one line. */
static void flatten(galop_bytes_t text, char *line, size_t size) {
  size_t length = 0;
  for (size_t i = 0; i < text.size && length + 1 < size; i++) {
    if (!strchr(" \t\r\n", text.data[i]))
      line[length++] = text.data[i];
    else if (length && line[length - 1] != ' ')
      line[length++] = ' ';
  }
  line[length - (length && line[length - 1] == ' ')] = 0;
}

static galop_status_t fail_as(const char *kind, const char *message) {
  if (strstr(kind, OUR_KIND) == kind)
    for (galop_status_t status = 1; status <= GALOP_ERR_PEER_LOST; status++)
      if (strcmp(kind + strlen(OUR_KIND), galop_status_name(status)) == 0)
        return GALOP_FAIL(status, "%s", message);
  if (*tvm.no_cuda && strstr(message, "Device API cuda is not enabled"))
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "this needs TVM's CUDA runtime, which did not open: %s; for libcudart, run "
                      "`pip install nvidia-cuda-runtime`",
                      tvm.no_cuda);
  bool blames_caller = strcmp(kind, "TypeError") == 0 || strcmp(kind, "ValueError") == 0 ||
                       strcmp(kind, "IndexError") == 0;
  galop_status_t other = strcmp(kind, "MemoryError") == 0 ? GALOP_ERR_MEMORY : GALOP_ERR_FUNCTION;
  return GALOP_FAIL(blames_caller ? GALOP_ERR_ARGUMENT : other, "%s: %s", kind, message);
}

galop_status_t runtime_take_error(void) {
  tvm_error_t *error = NULL;
  char kind[64], message[1024];
  tvm.ErrorMoveFromRaised(&error);
  if (!error)
    return GALOP_FAIL(GALOP_ERR_FUNCTION, "a TVM function failed with no error raised");
  flatten(error->kind, kind, sizeof kind);
  flatten(error->message, message, sizeof message);
  galop_release(error);
  return fail_as(kind, message);
}

int runtime_raise(galop_status_t status, const char *function) {
  char kind[64];
  snprintf(kind, sizeof kind, OUR_KIND "%s", galop_status_name(status));
  galop_error_set("%s: %s", function, galop_error_message());
  tvm.ErrorSetRaisedFromCStr(kind, galop_error_message());
  return -1;
}

galop_status_t runtime_call(void *function, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  *result = galop_none();
  if (tvm.FunctionCall(function, args, count, result) == 0)
    return GALOP_OK;
  galop_value_clear(result);
  return runtime_take_error();
}

void *runtime_global(const char *name) {
  void *function = NULL;
  runtime_lock();
  tvm.FunctionGetGlobal(&(galop_bytes_t){name, strlen(name)}, &function);
  runtime_unlock();
  return function;
}

galop_status_t runtime_set_global(const char *name, void *function) {
  runtime_lock();
  int result = tvm.FunctionSetGlobal(&(galop_bytes_t){name, strlen(name)}, function, true);
  runtime_unlock();
  return runtime_check(result);
}

static galop_status_t call_once(void *function, const char *name, const galop_value_t *args,
                                int32_t count, galop_value_t *result) {
  if (!function)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "TVM has no function '%s'", name);
  galop_status_t status = runtime_call(function, args, count, result);
  galop_release(function);
  return status;
}

galop_status_t runtime_call_global(const char *name, const galop_value_t *args, int32_t count,
                                   galop_value_t *result) {
  return call_once(runtime_global(name), name, args, count, result);
}

galop_status_t runtime_module_function(void *module, const char *name, void **out) {
  galop_value_t function;
  GALOP_TRY(runtime_call_global("ffi.ModuleGetFunction",
                                ARGS(galop_object(module), galop_string(name), galop_bool(true)),
                                &function));
  *out = function.as.object;
  return GALOP_OK;
}

galop_status_t runtime_call_method(void *module, const char *name, const galop_value_t *args,
                                   int32_t count, galop_value_t *result) {
  void *function;
  GALOP_TRY(runtime_module_function(module, name, &function));
  return call_once(function, name, args, count, result);
}
