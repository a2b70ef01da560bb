/* A function that takes and gives values. */
#include "check.h"

static galop_status_t greet(void *context, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  const char *name;
  int64_t number = 1; /* stays if the caller leaves it out */
  GALOP_TRY(galop_unpack(args, count, "s|i", &name, &number));
  char text[64];
  int size = snprintf(text, sizeof text, "hello, %s %lld", name, (long long)number);
  if (size >= (int)sizeof text)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the name '%s' is too long", name);
  return galop_string_create(text, (size_t)size, result);
}

int main(void) {
  galop_function_t *function;
  galop_value_t args[] = {galop_string("worker"), galop_int(7)}, result;
  const char *text;
  check(galop_function_create("greet", greet, NULL, NULL, &function));
  check(galop_function_call(function, args, 2, &result));
  check(galop_unpack(&result, 1, "s", &text)); /* lent by `result` */
  puts(text);                                  /* hello, worker 7 */
  galop_value_clear(&result);
  galop_release(function);
  return 0;
}
