/* Which back end and algorithm an operation gets, and the reasons given. */
#include "check.h"

#include <stdlib.h>
#include <string.h>

#define F32 galop_dtype(GALOP_FLOAT32)

static void assert_choice(galop_session_t *s, const char *operation, galop_value_t dtype,
                          int64_t count, const char *method, const char *reason) {
  galop_ref_t *ref = builtin(s, "explain", ARGS(galop_string(operation), dtype, galop_int(count)));
  for (int worker = 0; worker < galop_session_workers(s); worker++) {
    galop_value_t value;
    const char *text;
    assert_ok(galop_session_get(s, ref, worker, &value));
    assert_ok(galop_unpack(&value, 1, "s", &text));
    if (strncmp(text, method, strlen(method)) != 0 || !strstr(text, reason))
      fail_msg("wanted '%s' and '%s', got '%s'", method, reason, text);
    galop_value_clear(&value);
  }
}

static galop_status_t try_gpu_session(int workers, const char *backend) {
  galop_session_options_t options = {.struct_size = sizeof options,
                                     .workers = workers,
                                     .device_type = kDLCUDA,
                                     .device_ids = (int[16]){0},
                                     .backend = backend};
  galop_session_t *session;
  GALOP_TRY(galop_session_create(&options, &session));
  until_the_end(session);
  assert_choice(session, "allreduce", F32, 8,
                workers > 8 ? "shm, through the host" : "cuda, one-shot", "no nccl: ");
  return GALOP_OK;
}

TEST(on_cpus_everything_is_on_the_host) {
  galop_session_t *s = open_session(2, 1, 0);
  assert_choice(s, "allgather", F32, 1 << 30, "shm, on the host", "the best");
  builtin(s, "explain", ARGS(galop_string("gossip"), F32, galop_int(1)));
  assert_fails(galop_session_sync(s, 0), GALOP_ERR_NOT_FOUND,
               "'gossip'; there are allreduce, reduce");
  assert_ok(galop_session_recover(s));
  builtin(s, "explain",
          ARGS(galop_string("reduce"), galop_dtype(GALOP_DTYPE(GALOP_CODE_FLOAT8_E8M0FNU, 8)),
               galop_int(1)));
  assert_fails(galop_session_sync(s, 0), GALOP_ERR_ARGUMENT, "moved but not reduced");
}

TEST_ON(our_kernels_choose_by_size, "standin2") {
  setenv("GALOP_NCCL_BYTES", "1000000000000", 1);
  galop_session_t *s = open_session(2, 1, 0);
  assert_choice(s, "allreduce", F32, 1024, "cuda, one-shot", "");
  assert_choice(s, "allreduce", F32, 1 << 24, "cuda, two-shot", "");
}

TEST_ON(auto_gives_large_tensors_to_nccl, "gpu-nccl-auto") {
  galop_session_t *s = open_session(2, 1, 0);
  assert_choice(s, "allreduce", F32, 1024, "cuda, one-shot", "latency");
  assert_choice(s, "allreduce", F32, 1 << 21, "cuda", "latency");
  assert_choice(s, "allreduce", F32, 1 << 24, "nccl, NCCL's own", "bandwidth");
  assert_choice(s, "send", F32, 1 << 20, "cuda", "in one order");
  assert_choice(s, "allreduce", galop_dtype(GALOP_DTYPE(kDLInt, 16)), 1 << 24, "cuda",
                "NCCL does not have");
}

TEST_ON(strict_keeps_reductions_from_nccl, "gpu-nccl-strict") {
  galop_session_t *s = open_session(2, 1, 0);
  assert_choice(s, "allreduce", F32, 1 << 24, "cuda", "strict");
  assert_choice(s, "allgather", F32, 1 << 24, "nccl", "bandwidth");
}

TEST_ON(what_cannot_serve_is_passed_over_by_auto_and_refused_by_name, "gpu") {
  assert_ok(try_gpu_session(2, "auto"));
  assert_ok(try_gpu_session(9, "auto"));
  assert_fails(try_gpu_session(9, "cuda"), GALOP_ERR_UNAVAILABLE, "up to 8 ranks, not 9");
  assert_fails(try_gpu_session(2, "nccl"), GALOP_ERR_UNAVAILABLE, "NCCL");
  setenv("GALOP_PACKET_BYTES", "many", 1);
  assert_fails(try_gpu_session(2, "auto"), GALOP_ERR_ARGUMENT, "GALOP_PACKET_BYTES is 'many'");
}
