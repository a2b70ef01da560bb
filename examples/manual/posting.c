/* One thread drives two ranks, which swap their values. */
#include "check.h"

int main(void) {
  galop_comm_t *comms[2];
  float values[] = {10, 11, 0, 0};
  DLTensor x[4];
  for (int i = 0; i < 4; i++)
    x[i] = (DLTensor){.data = &values[i], .device = {kDLCPU, 0}, .dtype = GALOP_FLOAT32};

  check(galop_comm_create_all(2, NULL, NULL, 0, comms));
  galop_op_t ops[] = {{sizeof *ops, comms[0], GALOP_OP_SEND, .send = &x[0], .root = 1},
                      {sizeof *ops, comms[0], GALOP_OP_RECV, .recv = &x[2], .root = 1},
                      {sizeof *ops, comms[1], GALOP_OP_SEND, .send = &x[1], .root = 0},
                      {sizeof *ops, comms[1], GALOP_OP_RECV, .recv = &x[3], .root = 0}};
  galop_request_t *request;
  check(galop_comm_post(ops, 4, 0, &request));
  /* The caller may compute here. */
  check(galop_request_wait(request));
  galop_release(request);

  printf("%g %g\n", values[2], values[3]);
  galop_release(comms[0]);
  galop_release(comms[1]);
  return 0;
}
