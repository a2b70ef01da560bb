/* job MODULE thread|process|self: a user's program, in the common part of C and C++. */
#include <galop/galop.h>

#include <stdio.h>
#include <string.h>

/* The library has a function of this name too, which must not meet this one. */
int host_cores(void) {
  return 0;
}

int main(int argc, char **argv) {
  galop_status_t served = galop_worker_serve(argc, argv);
  if (served != GALOP_ERR_STATE)
    return served;

  galop_session_options_t options;
  memset(&options, 0, sizeof options);
  options.struct_size = sizeof options;
  options.workers = 4;
  options.mode = strcmp(argv[2], "thread") == 0 ? GALOP_MODE_THREAD : GALOP_MODE_PROCESS;
  options.worker_path = strcmp(argv[2], "self") == 0 ? "/proc/self/exe" : NULL;
  galop_session_t *session = NULL;
  galop_ref_t *library = NULL, *function = NULL, *sum = NULL;
  galop_value_t value = galop_none();
  int failed = galop_session_create(&options, &session) ||
               galop_session_load(session, argv[1], &library) ||
               galop_session_function(session, library, "sum_of_ids", &function) ||
               galop_session_call(session, function, NULL, 0, &sum) ||
               galop_session_get(session, sum, 3, &value) || galop_session_close(session);
  if (failed)
    fprintf(stderr, "%s\n", galop_error_message());
  else
    printf("%d\n", (int)value.as.integer + host_cores());
  galop_release(sum);
  galop_release(function);
  galop_release(library);
  galop_release(session);
  return failed;
}
