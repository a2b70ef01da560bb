/* What the commands share. Each returns its exit status. */
#ifndef GALOP_CLI_CLI_H
#define GALOP_CLI_CLI_H

#include <galop/galop.h>

#include <getopt.h>
#include <json-c/json.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2, KEEP_GOING = -1 };

int command_info(int argc, char **argv);
int command_inspect(int argc, char **argv);
int command_run(int argc, char **argv);
int command_generate(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_nccl(int argc, char **argv);
int command_worker(int argc, char **argv);

/* Prints the message and where to find help. Returns EXIT_USAGE. */
int usage_error(const char *command, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Prints this thread's error if `status` is one, and gives the exit status. */
int exit_status(galop_status_t status);

/* Prints and drops `json`. */
galop_status_t print_json(json_object *json);

/* A JSON string. Bytes that are not UTF-8, as a file's name may have, are left out. */
json_object *json_text(const char *text);

typedef struct json_field {
  const char *key;
  json_object *value;
} json_field_t;

/* JSON_RECORD({"key", value}, ...) is an object that owns the values, less any that is NULL. */
#define JSON_RECORD(...) json_record((json_field_t[]){__VA_ARGS__, {0}})
json_object *json_record(const json_field_t *fields);

#define FAIL_MEMORY() GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory")

typedef struct arguments {
  char **operands;
  int operand_count;
  bool json;
  galop_session_options_t session;
} arguments_t;

enum {
  OPTION_JSON = 256,
  OPTION_WORKERS,
  OPTION_GROUPS,
  OPTION_MODE,
  OPTION_LISTEN,
  OPTION_DEVICE,
  OPTION_BACKEND,
  OPTION_TIMEOUT,
  FIRST_OWN_OPTION,
};

/* clang-format off */
#define HELP_OPTION {"help", no_argument, NULL, 'h'}
#define JSON_OPTION {"json", no_argument, NULL, OPTION_JSON}
#define SESSION_OPTIONS                                                                            \
  {"workers", required_argument, NULL, OPTION_WORKERS},                                            \
  {"groups", required_argument, NULL, OPTION_GROUPS},                                              \
  {"mode", required_argument, NULL, OPTION_MODE},                                                  \
  {"listen", required_argument, NULL, OPTION_LISTEN},                                              \
  {"device", required_argument, NULL, OPTION_DEVICE},                                              \
  {"backend", required_argument, NULL, OPTION_BACKEND},                                            \
  {"timeout", required_argument, NULL, OPTION_TIMEOUT}
/* clang-format on */

#define SESSION_HELP                                                                               \
  "  --groups G          split the workers into G equal groups (default 1)\n"                      \
  "  --mode MODE         thread (default), process, or mpi: a worker for each rank of mpirun\n"    \
  "  --listen HOST:PORT  take all workers but the first from `galop worker`, on any hosts\n"       \
  "  --device DEVICE     cpu (default) or cuda\n"                                                  \
  "  --backend NAME      for collectives: auto (default), strict, or one that `galop info` "       \
  "lists\n"                                                                                        \
  "  --timeout SECONDS   fail after this long without progress (default 120)\n"

typedef struct grammar {
  const char *help;
  const struct option *options;
  /* Takes one of the command's own options. Returns NULL, or what its value should have been. */
  const char *(*take)(void *context, int option, char *value);
  void *context;
  bool takes_command; /* so its options end at the first operand */
} grammar_t;

/* Returns KEEP_GOING, or the exit status if the command is over. `argv[0]` is its name. */
int parse_arguments(int argc, char **argv, const grammar_t *grammar, arguments_t *out);

/* False unless all of `text` is a whole number within the bounds. */
bool parse_integer(const char *text, int64_t least, int64_t most, int64_t *out);

/* Queues a call of a built-in function. */
static inline galop_status_t call_builtin(galop_session_t *session, const char *name,
                                          const galop_value_t *args, int32_t count,
                                          galop_ref_t **out) {
  galop_ref_t *function;
  GALOP_TRY(galop_session_function(session, NULL, name, &function));
  galop_status_t status = galop_session_call(session, function, args, count, out);
  galop_release(function);
  return status;
}

#endif
