#include "session/folder.h"

#include "session/controller.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

folder_t folder_current(void) {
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
  GALOP_TRY(
      session_issue(session, &(order_t){.kind = COMMAND_CHDIR, .args = &name, .count = 1}, NULL));
  session->folder = now;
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
