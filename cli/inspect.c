/* galop inspect */
#include "cli.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char help[] =
    "Usage: galop inspect FILE [--json]\n"
    "Lists the functions of a module (a shared library, PTX, a cubin, a fatbin, a .cu file or\n"
    "the word `builtin`), or the tensors of a .npy file, a safetensors file, an index, a TVM\n"
    "tensor cache or a folder.\n";

static galop_status_t show_module(galop_module_t *module, bool as_json) {
  galop_value_t list;
  GALOP_TRY(galop_module_names(module, &list));
  const galop_array_t *names = list.as.pointer;
  json_object *functions = as_json ? json_object_new_array() : NULL;
  for (int64_t i = 0; i < names->size; i++) {
    const char *name = "";
    galop_unpack(&names->items[i], 1, "s", &name);
    if (as_json)
      json_object_array_add(functions, json_text(name));
    else
      puts(name);
  }
  galop_value_clear(&list);
  return as_json ? print_json(JSON_RECORD({"kind", json_text(galop_module_kind(module))},
                                          {"functions", functions}))
                 : GALOP_OK;
}

static galop_status_t print_weights_json(const galop_weights_t *weights) {
  json_object *tensors = json_object_new_array();
  const galop_weight_info_t *info;
  for (size_t i = 0; (info = galop_weights_at(weights, i)); i++) {
    json_object *shape = json_object_new_array();
    for (int axis = 0; axis < info->ndim; axis++)
      json_object_array_add(shape, json_object_new_int64(info->shape[axis]));
    json_object_array_add(tensors, JSON_RECORD({"name", json_text(info->name)},
                                               {"dtype", json_text(galop_dtype_name(info->dtype))},
                                               {"shape", shape},
                                               {"bytes", json_object_new_uint64(info->bytes)},
                                               {"position", json_object_new_uint64(info->position)},
                                               {"file", json_text(info->file)}));
  }
  return print_json(JSON_RECORD({"kind", json_text("weights")}, {"tensors", tensors}));
}

static void print_weights(const galop_weights_t *weights) {
  const galop_weight_info_t *info;
  size_t width = 0, count = 0;
  uint64_t bytes = 0;
  for (; (info = galop_weights_at(weights, count)); count++) {
    width = strlen(info->name) > width ? strlen(info->name) : width;
    bytes += info->bytes;
  }
  for (size_t i = 0; (info = galop_weights_at(weights, i)); i++) {
    for (const char *at = info->name; *at; at++) /* a name must not steer the terminal */
      putchar(iscntrl((unsigned char)*at) ? '?' : *at);
    size_t length = strlen(info->name), column = width < 80 ? width : 80;
    printf("%*s  %-8s  [", length < column ? (int)(column - length) : 0, "",
           galop_dtype_name(info->dtype));
    for (int axis = 0; axis < info->ndim; axis++)
      printf("%s%" PRId64, axis ? ", " : "", info->shape[axis]);
    puts("]");
  }
  printf("%zu tensor%s, %" PRIu64 " bytes\n", count, count == 1 ? "" : "s", bytes);
}

static const char *skip_blanks(const char *text) {
  return text + strspn(text, " \t\r\n");
}

/* Some editors allow comments in JSON, so one at the start does not make a text PTX. */
static bool is_json(const char *text) {
  for (text = skip_blanks(text); text[0] == '/' && (text[1] == '/' || text[1] == '*');) {
    const char *closing = text[1] == '/' ? "\n" : "*/", *end = strstr(text + 2, closing);
    if (!end)
      return false;
    text = skip_blanks(end + strlen(closing));
  }
  return *text == '{' || *text == '[';
}

/* Judged from the start alone, so that a damaged file gets the error of its own kind. */
static bool looks_like_module(const char *path) {
  static const char *const magics[] = {"\177ELF", "\x50\xed\x55\xba", "//", "/*", ".version"};
  char start[4096] = "";
  int fd = open(path, O_RDONLY | O_NONBLOCK);
  bool got = fd >= 0 && read(fd, start, sizeof start - 1) > 0;
  if (fd >= 0)
    close(fd);
  if (!got || memcmp(start + 4, "\0\0\0\0{", 5) == 0) /* safetensors begins with any length */
    return false;
  const char *extension = strrchr(path, '.');
  if (extension && (strcmp(extension, ".cu") == 0 || strcmp(extension, ".cuda") == 0))
    return true;
  if (is_json(start))
    return false;
  const char *text = skip_blanks(start);
  for (size_t i = 0; i < sizeof magics / sizeof *magics; i++)
    if (strncmp(text, magics[i], strlen(magics[i])) == 0)
      return true;
  return false;
}

static galop_status_t inspect(const char *path, bool as_json) {
  galop_status_t status = GALOP_OK;
  bool builtin = strcmp(path, "builtin") == 0;
  if (builtin || looks_like_module(path)) {
    galop_module_t *module;
    GALOP_TRY(builtin ? galop_builtin_module(&module) : galop_module_load(path, &module));
    status = show_module(module, as_json);
    galop_release(module);
    return status;
  }
  galop_weights_t *weights;
  GALOP_TRY(galop_weights_open(path, &weights));
  if (as_json)
    status = print_weights_json(weights);
  else
    print_weights(weights);
  galop_release(weights);
  return status;
}

int command_inspect(int argc, char **argv) {
  static const struct option options[] = {HELP_OPTION, JSON_OPTION, {0}};
  arguments_t arguments = {0};
  int status =
      parse_arguments(argc, argv, &(grammar_t){.help = help, .options = options}, &arguments);
  if (status != KEEP_GOING)
    return status;
  if (arguments.operand_count != 1)
    return usage_error("inspect", "name one file");
  return exit_status(inspect(arguments.operands[0], arguments.json));
}
