/* Reading the command line. */
#include "cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int usage_error(const char *command, const char *format, ...) {
  va_list args;
  va_start(args, format);
  fputs("galop: ", stderr);
  vfprintf(stderr, format, args);
  fprintf(stderr, "; see `galop %s%s--help`\n", command, *command ? " " : "");
  va_end(args);
  return EXIT_USAGE;
}

bool parse_integer(const char *text, int64_t least, int64_t most, int64_t *out) {
  char *end;
  errno = 0;
  long long value = strtoll(text, &end, 10);
  if (errno || end == text || *end || value < least || value > most)
    return false;
  *out = value;
  return true;
}

static const char *take_count(const char *value, int *out) {
  int64_t count;
  if (!parse_integer(value, 1, GALOP_MAX_RANKS, &count))
    return "a number from 1 to 1024";
  *out = (int)count;
  return NULL;
}

static const char *take_session_option(galop_session_options_t *session, int option, char *value) {
  char *end;
  switch (option) {
  case OPTION_WORKERS: return take_count(value, &session->workers);
  case OPTION_GROUPS: return take_count(value, &session->groups);
  case OPTION_MODE:
    session->mode = strcmp(value, "process") == 0 ? GALOP_MODE_PROCESS
                    : strcmp(value, "mpi") == 0   ? GALOP_MODE_MPI
                                                  : GALOP_MODE_THREAD;
    return session->mode || strcmp(value, "thread") == 0 ? NULL : "thread, process or mpi";
  case OPTION_LISTEN: session->address = value; return NULL;
  case OPTION_DEVICE:
    session->device_type = strcmp(value, "cuda") == 0 ? kDLCUDA : kDLCPU;
    return session->device_type == kDLCUDA || strcmp(value, "cpu") == 0 ? NULL : "cpu or cuda";
  case OPTION_BACKEND: session->backend = value; return NULL;
  default:
    session->timeout = strtod(value, &end);
    return *end || !(session->timeout > 0) ? "a positive number of seconds" : NULL;
  }
}

int parse_arguments(int argc, char **argv, const grammar_t *grammar, arguments_t *out) {
  out->session.struct_size = sizeof out->session;
  int default_workers = out->session.workers;
  out->session.workers = 0;
  opterr = 0;
  const char *letters = grammar->takes_command ? "+:h" : ":h";
  for (int option, index = 0;
       (option = getopt_long(argc, argv, letters, grammar->options, &index)) >= 0;) {
    const char *wanted = NULL;
    if (option == 'h') {
      fputs(grammar->help, stdout);
      return EXIT_DONE;
    }
    if (option == '?' && optopt > 0 && optopt < OPTION_JSON)
      return usage_error(argv[0], "unknown option -%c", optopt);
    if (option == '?' || option == ':')
      return usage_error(argv[0], option == '?' ? "unknown option %s" : "%s needs a value",
                         argv[optind - 1]);
    if (option == OPTION_JSON)
      out->json = true;
    else if (option < FIRST_OWN_OPTION)
      wanted = take_session_option(&out->session, option, optarg);
    else
      wanted = grammar->take(grammar->context, option, optarg);
    if (wanted)
      return usage_error(argv[0], "--%s takes %s, not '%s'", grammar->options[index].name, wanted,
                         optarg);
  }
  if (out->session.address && (out->session.mode || !out->session.workers))
    return usage_error(argv[0], "--listen needs --workers, and takes no --mode");
  if (out->session.address)
    out->session.mode = GALOP_MODE_NETWORK;
  if (!out->session.workers && out->session.mode != GALOP_MODE_MPI)
    out->session.workers = default_workers;
  if (out->session.groups && out->session.workers % out->session.groups)
    return usage_error(argv[0], "cannot divide %d workers into %d groups", out->session.workers,
                       out->session.groups);
  out->operands = argv + optind;
  out->operand_count = argc - optind;
  return KEEP_GOING;
}
