#include "session/folder.h"

#include "base/value.h"
#include "session/controller.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static folder_t folder_current(void) {
  struct stat folder;
  return stat(".", &folder) == 0 ? (folder_t){folder.st_dev, folder.st_ino} : (folder_t){0};
}

galop_status_t folder_share(galop_session_t *session) {
  if (session->control->settings.mode != GALOP_MODE_PROCESS)
    return GALOP_OK;
  folder_t now = folder_current();
  if (!now.inode || (now.device == session->folder.device && now.inode == session->folder.inode))
    return GALOP_OK;
  char path[PATH_MAX];
  galop_value_t name = galop_string(getcwd(path, sizeof path) ? path : "");
  GALOP_TRY(journal_issue(session, ORDER_FOR_ALL(COMMAND_CHDIR, .args = &name, .count = 1), NULL,
                          REPEAT_ON_NEW_WORKERS, NULL));
  session->folder = now;
  return GALOP_OK;
}

bool function_takes_path(const char *name) {
  static const char *const names[] = {"open_weights", "load_module", "runtime.disco.load_vm_module",
                                      "runtime.disco.ShardLoader"};
  for (size_t i = 0; i < LENGTH(names); i++)
    if (strcmp(name, names[i]) == 0)
      return true;
  return false;
}

static bool passes_string(const galop_value_t *args, int32_t count) {
  for (int32_t i = 0; i < count; i++) {
    const galop_value_t *arg = &args[i];
    const galop_ref_t *ref = arg->type == GALOP_TYPE_REF ? arg->as.pointer : NULL;
    if (ref ? ref_is_ours(&ref->header) && ref->has_string
            : !value_is_plain(arg) && value_as_string(arg, &(galop_bytes_t){0}))
      return true;
  }
  return false;
}

galop_status_t folder_prepare_call(galop_session_t *session, const galop_ref_t *function,
                                   const galop_value_t *args, int32_t count,
                                   galop_value_t **resolved) {
  if (!function->takes_path && !function->has_string && !passes_string(args, count))
    return GALOP_OK;
  session->recorded_string = true; /* any string may be a path */
  GALOP_TRY(folder_share(session));
  const char *path;
  if (!function->takes_path || !count || galop_unpack(args, 1, "s", &path) != GALOP_OK || !*path ||
      *path == '/')
    return GALOP_OK;
  char folder[PATH_MAX];
  if (!getcwd(folder, sizeof folder))
    return FAIL_ERRNO("cannot open %s", path);
  size_t arg_bytes = (size_t)count * sizeof *args, path_bytes = strlen(folder) + strlen(path) + 2;
  if (!(*resolved = malloc(arg_bytes + path_bytes)))
    return FAIL_MEMORY();
  char *absolute = (char *)memcpy(*resolved, args, arg_bytes) + arg_bytes;
  snprintf(absolute, path_bytes, "%s/%s", folder, path);
  **resolved = galop_string(absolute);
  return GALOP_OK;
}

galop_status_t folder_follow(const char *path, pid_t controller) {
  if (chdir(path) == 0)
    return GALOP_OK;
  /* It has been removed or renamed. A thread would be wherever the controller is now. */
  char link[32];
  snprintf(link, sizeof link, "/proc/%d/cwd", (int)controller);
  return chdir(link) == 0 ? GALOP_OK
                          : FAIL_ERRNO("cannot follow the controller to the folder '%s'", path);
}
