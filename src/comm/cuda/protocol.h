/* What Galop's collective kernels and their host code share.
 *
 * Each rank has a mailbox in GPU memory that its peers write into, and polls only its own. One
 * kernel launch is one round. In every round the ranks greet each other with their signatures, so
 * no rank gets two rounds ahead, and two sets of greetings and lanes, used in turn, suffice.
 *
 * - Small data goes in packets. Every 8 bytes of a packet hold 4 of data and the round's number,
 *   so arrival needs no fence and no barrier.
 * - Large data goes through stages, also used in turn, or straight between symmetric tensors. Each
 *   block then has barriers with the same block of every peer, and touches only its own offsets.
 * - Sends have a queue for each pair of ranks and block, apart from the rounds.
 *
 * Graphs freeze arguments, so every counter lives in the mailbox.
 *
 * A kernel that gives up waiting marks every rank's mailbox as broken. From then on, kernels fill
 * their outputs with poison in place of a result, and tell the host why. */
#ifndef GALOP_COMM_CUDA_PROTOCOL_H
#define GALOP_COMM_CUDA_PROTOCOL_H

#include "comm/norm.h"

#include <stdbool.h>
#include <stdint.h>

enum {
  CUDA_MAX_RANKS = 8,
  MAX_PEERS = CUDA_MAX_RANKS - 1, /* a rank numbers its peers in order, leaving itself out */
  MAX_DATA_BLOCKS = 66,
  BLOCK_THREADS = 512,
  PACKET_DATA_BYTES = 8,
  ROUND_PACKETS = 1 << 18, /* divided into a lane for each peer, and one for the rank itself */
  VECTOR_BYTES = 16,
  STAGE_BYTES = 8 << 20,
  QUEUES = 16,
  QUEUE_DEPTH = 4,
  QUEUE_SLOT_BYTES = 32768,
};

/* Tuned kernels are compiled for up to 2, 4 or 8 ranks. */
static inline int rank_bound(int ranks) {
  return ranks > 4 ? 8 : ranks > 2 ? 4 : 2;
}

static inline uint32_t lane_packets(int ranks) {
  return ROUND_PACKETS / (uint32_t)rank_bound(ranks);
}

typedef struct packet {
  uint64_t halves[2];
} __attribute__((aligned(16))) packet_t;

/* The words of a greeting. A mark names a place in symmetric memory, and is 0 for any other. */
enum { GREETING_CALL, GREETING_COUNT, GREETING_SEND_MARK, GREETING_RECV_MARK, GREETING_WORDS };

/* This rank's ends of both directions between it and one peer. */
typedef struct queue_ends {
  uint64_t sent, received;  /* by this rank */
  uint64_t filled, emptied; /* by the peer */
  uint64_t signatures[QUEUE_DEPTH][2];
} queue_ends_t;

typedef struct mailbox {
  uint32_t rounds[MAX_DATA_BLOCKS + 1]; /* the same for each block, which counts by itself */
  uint32_t broken;                      /* a cause, or 0 */
  uint32_t reported;
  uint32_t probes[CUDA_MAX_RANKS];
  uint64_t barriers[MAX_DATA_BLOCKS];
  packet_t greetings[2][CUDA_MAX_RANKS][GREETING_WORDS] __attribute__((aligned(128)));
  uint64_t arrivals[MAX_DATA_BLOCKS][CUDA_MAX_RANKS] __attribute__((aligned(128)));
  queue_ends_t queues[CUDA_MAX_RANKS][QUEUES];
  packet_t lanes[2][ROUND_PACKETS] __attribute__((aligned(128)));
  /* What follows needs no clearing. */
  char stages[2][STAGE_BYTES];
  char outbox[STAGE_BYTES / 2]; /* for the slice that this rank has reduced */
  char slots[CUDA_MAX_RANKS][QUEUES][QUEUE_DEPTH][QUEUE_SLOT_BYTES]; /* only those of real ranks */
} mailbox_t;

enum { VERDICT_LATE = 1, VERDICT_LOST, VERDICT_MISMATCH, VERDICT_STOPPED, VERDICT_UNREACHED };

/* A cause is a verdict and the rank that it is about, in one word that is never 0. */
#define CAUSE(verdict, rank) ((uint32_t)(verdict) * CUDA_MAX_RANKS + (uint32_t)(rank))
#define VERDICT_OF(cause) ((cause) / CUDA_MAX_RANKS)
#define CULPRIT_OF(cause) ((int)((cause) % CUDA_MAX_RANKS))

/* In pinned host memory. */
typedef struct report {
  uint32_t stop;         /* from the host: a cause to give up waiting */
  uint32_t is_unwatched; /* from the host: nobody reads `overdue` any more */
  uint32_t awaited;      /* from a kernel, again and again while it waits long: 1 + the rank */
  uint32_t overdue; /* likewise, past its deadline: the cause that it asks to be stopped with */
  uint32_t cause;   /* from a kernel, written last */
  uint64_t ours[2], theirs[2];
} report_t;

/* What every kernel that waits for a peer is given. */
typedef struct team {
  mailbox_t *own;
  int32_t rank, size;
  uint32_t lane_packets;
  bool admits_at_once;            /* lets the stream's next kernel onto the GPU; see overlap.h */
  packet_t *lanes_out[MAX_PEERS]; /* this rank's lane of the first set, at each peer */
  mailbox_t *mailboxes[CUDA_MAX_RANKS];
  uint64_t greeting[GREETING_WORDS];
  uint64_t timeout_ns;
  report_t *report;
  uint64_t poison; /* 8 bytes of it */
} team_t;

/* A number_t and a galop_reduction_t. NUMBER_NONE places data instead of reducing it. */
typedef struct arithmetic {
  int32_t number, reduction;
} arithmetic_t;

typedef struct one_shot {
  const char *send;
  char *recv;
  uint32_t packets;
  int32_t reduction;
  team_t team;
  norm_t norm; /* for the fused kernels, in place of `recv` */
} one_shot_t;

typedef struct bulk {
  team_t team;
  const char *sends[CUDA_MAX_RANKS]; /* peers' tensors are there only if marked */
  char *recvs[CUDA_MAX_RANKS];
  uint64_t bytes;
  uint32_t bay_bytes; /* each slice's part of a stage */
  bool in_one_shot;   /* if it is staged, each rank reduces all of it */
  arithmetic_t arithmetic;
} bulk_t;

/* Any collective, as a span to and a span from each peer. The last is this rank's own. */
typedef struct exchange {
  team_t team;
  const char *to[CUDA_MAX_RANKS];
  char *from[CUDA_MAX_RANKS];
  uint64_t to_bytes[CUDA_MAX_RANKS], from_bytes[CUDA_MAX_RANKS];
  uint64_t longest;   /* of any rank's spans */
  uint32_t bay_bytes; /* each peer's part of a stage */
  arithmetic_t arithmetic;
} exchange_t;

/* A piece of a message, with one slot's worth for each block. */
typedef struct transfer {
  team_t team;
  char *data;
  uint32_t bytes;
  int32_t peer;
} transfer_t;

/* Reduces `count` inputs that lie `stride` bytes apart, aligned and padded to whole vectors. */
typedef struct local_reduce {
  const char *inputs;
  char *out;
  uint64_t stride, bytes;
  int32_t count;
  arithmetic_t arithmetic;
} local_reduce_t;

/* A rank's calls of NCCL, as kernels note them in pinned host memory. */
typedef struct progress {
  uint64_t running;  /* 0 between calls; else when this one began, above its `needs` */
  uint64_t finished; /* the number of the latest call outside graphs */
} progress_t;

/* The ranks without which a call cannot finish: one of these, or 1 + a rank. */
enum { NEEDS_BITS = 16, NEEDS_ALL = (1 << NEEDS_BITS) - 1, NEEDS_SOME = NEEDS_ALL - 1 };

/* Precedes a call of NCCL. */
typedef struct herald {
  progress_t *progress;
  uint64_t needs;
} herald_t;

/* Follows a call of NCCL, and poisons its output if NCCL has been aborted. */
typedef struct guard {
  const uint64_t *aborted; /* in pinned host memory */
  progress_t *progress;
  uint64_t call; /* its number, or 0 in a graph */
  uint64_t poison;
  char *outputs[2];
  uint64_t bytes[2];
} guard_t;

#endif
