/* galop nccl: runs a program with Galop's library in place of NCCL. */
#include "cli.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SONAME "libnccl.so.2"

static const char help[] =
    "Usage: galop nccl [OPTIONS] COMMAND...\n"
    "Runs a program, and all that it starts, with Galop's " SONAME " in place of NCCL.\n"
    "\n"
    "  --backend NAME      auto (default), or strict: the same bits even where the real NCCL\n"
    "                      carries the data\n"
    "  --timeout SECONDS   fail after this long without progress (default 1800)\n"
    "\n"
    "The exit status is the program's.\n";

static const struct option options[] = {{"backend", required_argument, NULL, OPTION_BACKEND},
                                        {"timeout", required_argument, NULL, OPTION_TIMEOUT},
                                        HELP_OPTION,
                                        {0}};

/* It is beside libgalop in a build, and in that one's private folder once installed. */
static galop_status_t find_library(char path[PATH_MAX]) {
  static const char *const places[] = {"galop/nccl", "nccl"};
  Dl_info galop;
  char found[PATH_MAX];
  if (!dladdr(galop_version(), &galop) || !realpath(galop.dli_fname, found))
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "cannot find the folder of Galop's library");
  const char *folder = dirname(found);
  for (size_t i = 0; i < sizeof places / sizeof *places; i++)
    if (snprintf(path, PATH_MAX, "%s/%s/" SONAME, folder, places[i]) < PATH_MAX &&
        access(path, R_OK) == 0)
      return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "there is no galop/nccl/" SONAME " in %s", folder);
}

/* Puts `item` last in a list of the loader's. */
static galop_status_t append(const char *variable, const char *item) {
  const char *old = getenv(variable);
  char *value;
  if (asprintf(&value, "%s%s%s", old ? old : "", old && *old ? ":" : "", item) < 0)
    return FAIL_MEMORY();
  int failed = setenv(variable, value, 1);
  free(value);
  return failed ? FAIL_MEMORY() : GALOP_OK;
}

/* Only preloading catches a program that has NCCL's folder in its run-time path, as PyTorch does.
 */
static galop_status_t preload(void) {
  char path[PATH_MAX];
  GALOP_TRY(find_library(path));
  if (!strpbrk(path, " :"))
    return append("LD_PRELOAD", path);
  return GALOP_FAIL(
      GALOP_ERR_UNAVAILABLE,
      "the loader cannot preload %s, whose path has a space or a colon; install Galop "
      "in another folder",
      path);
}

static galop_status_t pass_on(const galop_session_options_t *settings) {
  char seconds[32];
  snprintf(seconds, sizeof seconds, "%.17g", settings->timeout);
  if ((settings->timeout > 0 && setenv("GALOP_TIMEOUT", seconds, 1) != 0) ||
      (settings->backend && setenv("GALOP_BACKEND", settings->backend, 1) != 0))
    return FAIL_MEMORY();
  return GALOP_OK;
}

int command_nccl(int argc, char **argv) {
  arguments_t arguments = {0};
  grammar_t grammar = {.help = help, .options = options, .takes_command = true};
  int status = parse_arguments(argc, argv, &grammar, &arguments);
  if (status != KEEP_GOING)
    return status;
  if (arguments.operand_count == 0)
    return usage_error(argv[0], "name a command to run");
  if (galop_comm_backend_check(arguments.session.backend) == GALOP_ERR_NOT_FOUND)
    return usage_error(argv[0], "%s", galop_error_message());
  if ((status = exit_status(pass_on(&arguments.session))) || (status = exit_status(preload())))
    return status;
  execvp(arguments.operands[0], arguments.operands);
  return exit_status(
      GALOP_FAIL(GALOP_ERR_SYSTEM, "cannot run %s: %s", arguments.operands[0], strerror(errno)));
}
