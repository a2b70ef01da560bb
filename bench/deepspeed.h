/* DeepSpeed's shared-memory allreduce, for the processes of one host. */
#ifndef GALOP_BENCH_DEEPSPEED_H
#define GALOP_BENCH_DEEPSPEED_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `job` is the same on all ranks, and unique on the host. */
void deepspeed_start(int rank, int size, int job);

/* Once all ranks have started, this removes the name of this rank's memory. */
void deepspeed_unlink(int rank, int job);

/* Sums in place, on OpenMP's threads. */
void deepspeed_allreduce(void *data, size_t count, bool is_bfloat16);

#ifdef __cplusplus
}
#endif

#endif
