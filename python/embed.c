/* A module that starts Python inside a process worker, the first time that a session needs it.
 *
 * The library is the controller's own, so it is opened by path, and its few functions by name. */
#include <galop/galop.h>

#include <dlfcn.h>
#include <locale.h>

static struct {
  wchar_t *(*decode_locale)(const char *text, size_t *size);
  void (*set_program_name)(const wchar_t *name);
  void (*initialize)(int with_signal_handlers);
  int (*run)(const char *source, void *flags);
  void *(*save_thread)(void);
  void (*restore_thread)(void *thread);
  int (*finalize)(void);
  int *utf8_mode;
} python;

static galop_status_t open_python(const char *path) {
  const struct {
    const char *name;
    void *address;
  } symbols[] = {
      {"Py_DecodeLocale", &python.decode_locale}, {"Py_SetProgramName", &python.set_program_name},
      {"Py_InitializeEx", &python.initialize},    {"PyRun_SimpleStringFlags", &python.run},
      {"PyEval_SaveThread", &python.save_thread}, {"PyEval_RestoreThread", &python.restore_thread},
      {"Py_FinalizeEx", &python.finalize},        {"Py_UTF8Mode", &python.utf8_mode}};
  void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL); /* extensions do not link to it */
  if (!library)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s", dlerror());
  for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++)
    if (!(*(void **)symbols[i].address = dlsym(library, symbols[i].name)))
      return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s has no %s", path, symbols[i].name);
  return GALOP_OK;
}

/* Runs exit handlers and flushes files, as the end of any Python program does. */
static void finalize(void *main_thread) {
  python.restore_thread(main_thread);
  python.finalize();
}

/* start(library, executable, utf8_mode, source). Python finds its environment from the path of the
 * executable. It then runs `source`, and lasts until the worker ends. */
static galop_status_t start(void *context, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  const char *library, *executable, *source;
  bool utf8_mode;
  GALOP_TRY(galop_unpack(args, count, "ssbs", &library, &executable, &utf8_mode, &source));
  if (dlsym(RTLD_DEFAULT, "Py_IsInitialized")) /* the worker is part of a Python program */
    return GALOP_OK;
  GALOP_TRY(open_python(library));
  *python.utf8_mode = utf8_mode;
  setlocale(LC_CTYPE, "");
  python.set_program_name(python.decode_locale(executable, NULL));
  python.initialize(0);
  bool ran = python.run(source, NULL) == 0;
  GALOP_TRY(galop_worker_defer(finalize, python.save_thread()));
  if (!ran)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "Python cannot import galop; see its standard error");
  return GALOP_OK;
}

GALOP_MODULE({"start_python", start})
