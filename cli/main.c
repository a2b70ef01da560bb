/* The galop program. */
#include "cli.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static const char help[] =
    "Usage: galop COMMAND [OPTIONS]\n"
    "Runs compiled tensor programs across many workers, on CPUs or NVIDIA GPUs.\n"
    "\n"
    "  info      the version, CPU, GPUs and back ends of this host\n"
    "  inspect   the functions of a module, or the tensors of a weights file\n"
    "  run       run a function on every worker\n"
    "  generate  generate text with a model split over workers\n"
    "  worker    serve a session whose controller is on another host\n"
    "  nccl      run a program with Galop in place of NCCL\n"
    "  bench     time allocation, dispatch or a collective on this host\n"
    "\n"
    "Each command has --help. Exit status: 0 done, 1 failed, 2 wrong usage.\n";

static int dispatch(int argc, char **argv) {
  static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
  } commands[] = {{"info", command_info},    {"inspect", command_inspect},
                  {"run", command_run},      {"generate", command_generate},
                  {"nccl", command_nccl},    {"bench", command_bench},
                  {"worker", command_worker}};
  if (argc < 2) {
    fputs(help, stderr);
    return EXIT_USAGE;
  }
  if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
    fputs(help, stdout);
    return EXIT_DONE;
  }
  if (strcmp(argv[1], "--version") == 0) {
    printf("galop %s\n", galop_version());
    return EXIT_DONE;
  }
  for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
    if (strcmp(argv[1], commands[i].name) == 0)
      return commands[i].run(argc - 1, argv + 1);
  return usage_error("", "unknown command '%s'", argv[1]);
}

static pthread_t main_thread;

static void end_on_main_thread(int number) {
  if (pthread_self() == main_thread)
    signal(number, SIG_DFL);
  pthread_kill(main_thread, number);
}

/* The main thread puts off signals while an output is half written. The threads of a vendor's
 * library would take them at once, and leave that file behind. */
static void route_signals(void) {
  static const int requests[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
  main_thread = pthread_self();
  struct sigaction inherited; /* nohup has the program ignore one */
  for (size_t i = 0; i < sizeof requests / sizeof *requests; i++)
    if (sigaction(requests[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
      signal(requests[i], end_on_main_thread);
}

int main(int argc, char **argv) {
  route_signals();
  int status = dispatch(argc, argv);
  if (fflush(stdout) == 0 && !ferror(stdout))
    return status;
  perror("galop: cannot write to standard output");
  return EXIT_FAILED;
}
