/* memory [cuda]: a caching pool behind a limit. */
#include "check.h"

#include <inttypes.h>
#include <string.h>

int main(int argc, char **argv) {
  DLDevice device = {argc > 1 && strcmp(argv[1], "cuda") == 0 ? kDLCUDA : kDLCPU, 0};
  galop_stream_t *stream;
  check(galop_stream_create(device, &stream));

  galop_resource_t *plain, *pool, *limited;
  check(galop_plain_resource_create(device, &plain));
  check(galop_pool_create(plain, NULL, &pool));
  check(galop_limit_create(pool, 1 << 20, &limited));

  void *memory;
  check(galop_alloc(limited, 4096, stream, &memory));
  check(galop_fill(memory, 0, 4096, stream));
  check(galop_free(limited, memory, 4096, stream)); /* with no need to wait for the fill */

  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  check(galop_resource_stats(limited, &stats));
  printf("%" PRIu64 " live, %" PRIu64 " at most\n", stats.live_bytes, stats.peak_live_bytes);
  puts(galop_status_name(galop_alloc(limited, 2 << 20, stream, &memory))); /* past the limit */

  check(galop_stream_sync(stream, 0));
  galop_release(limited);
  galop_release(pool);
  galop_release(plain);
  galop_release(stream);
  return 0;
}
