/* library MODEL.so: lists a module's functions, with no session. */
#include "check.h"

int main(int argc, char **argv) {
  const char *path = argc > 1 ? argv[1] : "model.so";

  galop_module_t *module;
  galop_value_t names;
  const galop_array_t *array;
  check(galop_module_load(path, &module));
  check(galop_module_names(module, &names));
  check(galop_unpack(&names, 1, "a", &array));
  for (int64_t i = 0; i < array->size; i++) {
    const char *name;
    check(galop_unpack(&array->items[i], 1, "s", &name));
    puts(name);
  }
  galop_value_clear(&names);
  galop_release(module);
  return 0;
}
