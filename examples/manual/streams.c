/* streams [cuda]: a graph runs on one stream, and another waits for it. */
#include "check.h"

#include <string.h>

int main(int argc, char **argv) {
  DLDevice device = {argc > 1 && strcmp(argv[1], "cuda") == 0 ? kDLCUDA : kDLCPU, 0};

  galop_stream_t *first, *second;
  galop_tensor_t *x;
  check(galop_stream_create(device, &first));
  check(galop_stream_create(device, &second));
  check(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){4}, NULL, first, &x));

  galop_graph_t *graph;
  check(galop_graph_begin(first));
  check(galop_fill(x->dl.data, 7, 4, first)); /* recorded, and not run */
  check(galop_graph_end(first, &graph));
  check(galop_graph_launch(graph, first));

  galop_event_t *filled;
  uint8_t host[4];
  check(galop_event_create(device, &filled));
  check(galop_event_record(filled, first));
  check(galop_stream_wait(second, filled));
  check(galop_copy(host, x->dl.data, sizeof host, second));
  check(galop_stream_sync(second, 0)); /* 0 is the default timeout */

  printf("%d %d %d %d\n", host[0], host[1], host[2], host[3]);
  galop_release(filled);
  galop_release(graph);
  galop_release(x);
  galop_release(second);
  galop_release(first);
  return 0;
}
