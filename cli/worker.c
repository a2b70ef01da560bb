/* galop worker: workers for a session whose controller is elsewhere. */
#include "cli.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const char help[] =
    "Usage: galop worker HOST:PORT [OPTIONS]\n"
    "Serves the session whose controller listens at HOST:PORT, until it closes. Both sides need\n"
    "the same GALOP_SECRET. A worker that comes late waits to replace one that is lost.\n"
    "\n"
    "  --workers N         start N workers on this host (default 1)\n"
    "  --timeout SECONDS   how long to wait for the controller to listen (default 120)\n";

static const struct option options[] = {{"workers", required_argument, NULL, OPTION_WORKERS},
                                        {"timeout", required_argument, NULL, OPTION_TIMEOUT},
                                        HELP_OPTION,
                                        {0}};

static int serve(const arguments_t *arguments) {
  return exit_status(galop_worker_join(arguments->operands[0], NULL, arguments->session.timeout));
}

int command_worker(int argc, char **argv) {
  arguments_t arguments = {.session.workers = 1};
  int status =
      parse_arguments(argc, argv, &(grammar_t){.help = help, .options = options}, &arguments);
  if (status != KEEP_GOING)
    return status;
  if (arguments.operand_count != 1)
    return usage_error(argv[0], "give the controller's address, as HOST:PORT");
  if (arguments.session.workers == 1)
    return serve(&arguments);
  pid_t parent = getpid();
  for (int started = 0; started < arguments.session.workers; started++) {
    pid_t child = fork();
    if (child < 0) {
      perror("galop: cannot start a worker");
      return EXIT_FAILED;
    }
    if (child > 0)
      continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_PTRACER, (unsigned long)parent); /* lets siblings read tensors in one copy */
    return getppid() == parent ? serve(&arguments) : EXIT_FAILED;
  }
  status = EXIT_DONE;
  for (int ending; wait(&ending) > 0;)
    status = ending ? EXIT_FAILED : status;
  return status;
}
