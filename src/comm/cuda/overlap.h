/* Letting the launch of one packet kernel overlap the whole of the one before.
 *
 * A kernel that admits the next at once saves it about a third of its time. On a shared GPU that is
 * not safe: the next may be anyone's, and fill the GPU before the peers' kernels are on it. But in
 * a graph we come to know the next, and can change the earlier kernel if both are small and ours.
 */
#ifndef GALOP_COMM_CUDA_OVERLAP_H
#define GALOP_COMM_CUDA_OVERLAP_H

#include "comm/cuda/kernels.h"

/* The latest packet kernel that a communicator has captured. */
typedef struct overlap {
  unsigned long long capture;
  void *node;
  size_t blocks, team_offset;
  union {
    one_shot_t one_shot;
    exchange_t exchange;
  } argument;
} overlap_t;

typedef struct packet_launch {
  kernel_id_t id;
  size_t blocks;
  int threads;
  const void *argument;
  size_t argument_bytes;
  const team_t *team; /* within `argument` */
} packet_launch_t;

/* As kernels_launch, into a capture. Two kernels overlap only if their blocks fit `room` together.
 */
galop_status_t overlap_launch(overlap_t *latest, const packet_launch_t *launch, size_t room,
                              galop_stream_t *stream);

#endif
