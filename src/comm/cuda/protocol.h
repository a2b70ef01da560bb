/* What Galop's collective kernels and their host code share.
 *
 * Each rank has a mailbox in GPU memory that its peers write into, and polls only its own. A
 * collective is a round, in which each rank sends all others a header with its signature. So no
 * rank gets two rounds ahead, and two sets of buffers, used in turn, suffice.
 *
 * - Small data goes through lanes, which hold a sentinel wherever nothing has arrived (Lamport's
 *   method). That needs no fence and no barrier.
 * - Large data goes through stages, or straight between symmetric tensors. Each block then has
 *   barriers with the same block of every peer, and touches only its own offsets.
 * - Ranks that share a GPU wait at a gate: a word that the stream waits for, between two kernels.
 *   Opening it is only a hint, since the second kernel checks for itself. Only the graphs of
 *   threads have no gates.
 * - Sends have queues for each pair of ranks, apart from the rounds.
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
  MAX_BLOCKS = 66,
  WARP_THREADS = 32,
  BLOCK_THREADS = 512,
  VECTOR_BYTES = 16,
  SMALL_LANES_BYTES = 512 << 10, /* of one set, which is divided among the peers */
  LARGE_LANES_BYTES = 4 << 20,
  SMALL_STAGE_BYTES = 256 << 10,
  STAGE_BYTES = 8 << 20,
  MAX_QUEUES = 16, /* from one rank to another; each has its own block */
  QUEUE_DEPTH = 4,
  SMALL_SLOT_BYTES = 16384,
  SLOT_BYTES = 32768,
  MAX_MESSAGES = 64, /* in one launch */
  SENTINEL_BYTE = 0xfd,
};

/* Tuned kernels are compiled for up to 2, 4 or 8 ranks. */
static inline int rank_bound(int ranks) {
  return ranks > 4 ? 8 : ranks > 2 ? 4 : 2;
}

/* The data that fits one lane. A byte for every 8 follows it, for words that are escaped. */
static inline uint32_t lane_capacity(uint32_t set_bytes, int ranks) {
  const uint32_t unit = 1024; /* so that lanes begin on cache lines */
  return set_bytes / (uint32_t)(ranks > 1 ? ranks - 1 : 1) / (unit + unit / 8) * unit;
}

/* 8 bytes of a header. Each half holds 4 of them and the round's number, as a line of NCCL's LL
 * protocol does, so any number of blocks can await it. */
typedef struct line {
  uint64_t halves[2];
} __attribute__((aligned(16))) line_t;

/* The words of a header. What the last two hold depends on the kernel. */
enum {
  HEADER_CALL,
  HEADER_COUNT,
  HEADER_COUNTS,  /* a digest of uneven counts, or in an all-to-all the bytes for that peer */
  HEADER_LONGEST, /* the sender's longest span */
  HEADER_WORDS,
  /* In a bulk allreduce: a place in symmetric memory, or 0 for any other. */
  HEADER_SEND_ID = HEADER_COUNTS,
  HEADER_RECV_ID = HEADER_LONGEST,
};

/* This rank's ends of one queue in each direction between it and a peer. */
typedef struct queue_ends {
  uint64_t sent, received;  /* by this rank */
  uint64_t filled, emptied; /* by the peer */
  uint64_t signatures[QUEUE_DEPTH][2];
} queue_ends_t;

typedef struct mailbox {
  uint32_t rounds[MAX_BLOCKS]; /* the same for each block, which counts by itself */
  uint32_t broken;             /* a cause, or 0 */
  uint32_t reported;
  uint32_t finished_blocks;
  uint32_t probes[CUDA_MAX_RANKS];
  uint64_t replay_position; /* see team_t */
  uint64_t barriers[MAX_BLOCKS];
  line_t headers[2][CUDA_MAX_RANKS][HEADER_WORDS] __attribute__((aligned(128)));
  uint64_t arrivals[MAX_BLOCKS][CUDA_MAX_RANKS] __attribute__((aligned(128)));
  queue_ends_t queues[CUDA_MAX_RANKS][MAX_QUEUES];
  /* All above starts as 0, and this as sentinels. */
  char lanes[2][SMALL_LANES_BYTES] __attribute__((aligned(128)));
  char stages[2][SMALL_STAGE_BYTES];
  char slots[MAX_PEERS][QUEUE_DEPTH][SMALL_SLOT_BYTES]; /* for messages that fit one */
} mailbox_t;

/* What a rank allocates only once a message needs it. */
typedef struct annex {
  char lanes[2][LARGE_LANES_BYTES];
  char stages[2][STAGE_BYTES];
  char outbox[STAGE_BYTES / 2]; /* for the slice that this rank has reduced */
  char slots[MAX_PEERS][MAX_QUEUES][QUEUE_DEPTH][SLOT_BYTES]; /* only those of real peers */
} annex_t;

enum {
  VERDICT_LATE = 1,
  VERDICT_LOST,
  VERDICT_MISMATCH,
  VERDICT_STOPPED,
  VERDICT_UNREACHED,
};

/* A cause is a verdict and the rank that it is about, in one word that is never 0. */
#define CAUSE(verdict, rank) ((uint32_t)(verdict) * CUDA_MAX_RANKS + (uint32_t)(rank))
#define VERDICT_OF(cause) ((cause) / CUDA_MAX_RANKS)
#define CULPRIT_OF(cause) ((int)((cause) % CUDA_MAX_RANKS))

/* Where a block of a transfer kernel that may not wait has left off. */
typedef struct cursor {
  uint32_t pieces_done;
  uint32_t awaits_peer; /* which then opens the gate when it moves */
} cursor_t;

/* Between a rank's kernels and its host. Those of all ranks lie together in pinned memory. */
typedef struct report {
  /* From the host. */
  uint64_t stop_from;              /* if not 0, kernels at this position or later give up waiting */
  uint32_t stop;                   /* a cause for all kernels to give up waiting */
  uint8_t excused[CUDA_MAX_RANKS]; /* ranks whose lateness does not count for now */

  /* From a kernel that waits long, again and again. */
  uint8_t awaited[CUDA_MAX_RANKS];
  uint32_t overdue; /* past its deadline: the cause that it asks to be stopped with */
  uint64_t rows_awaited[2][CUDA_MAX_RANKS]; /* see route_t; of receives, and of sends */

  /* From the first kernel that gives up. `cause` is written last. */
  uint32_t cause;
  uint64_t ours[2], theirs[2];

  uint32_t gate; /* 1 is open, and the stream closes it on passing */
  uint32_t gates_reached;
  uint64_t gate_timeout_ns;
  uint8_t gate_awaits[CUDA_MAX_RANKS];             /* in a round */
  cursor_t cursors[2][CUDA_MAX_RANKS][MAX_QUEUES]; /* of receives, and of sends */
} report_t;

/* A kernel's position is that of its call among a session's commands, or 1, or one of these. */
#define POSITION_SAFE 0                     /* its peers' kernels are known to be queued */
#define POSITION_OF_REPLAY (UINT64_MAX - 1) /* it is in the mailbox */
#define POSITION_UNKNOWN UINT64_MAX

/* What every kernel that waits for a peer is given. */
typedef struct team {
  mailbox_t *own;
  int32_t rank, size;
  mailbox_t *mailboxes[CUDA_MAX_RANKS];
  uint64_t header[HEADER_WORDS];
  uint64_t timeout_ns;
  uint64_t position;
  report_t *report; /* this rank's */
  uint64_t poison;  /* 8 bytes of it */
} team_t;

/* The first set of a round's lanes. */
typedef struct lanes {
  char *in; /* those from all peers, one after another */
  uint32_t set_bytes, stride;
  char *out[MAX_PEERS]; /* this rank's at each peer */
  uint32_t capacity;
} lanes_t;

/* A number_t and a galop_reduction_t. NUMBER_NONE places data instead of reducing it. */
typedef struct arithmetic {
  int32_t number, reduction;
} arithmetic_t;

typedef struct one_shot {
  const char *send;
  char *recv;
  uint32_t bytes;
  int32_t reduction;
  lanes_t lanes;
  team_t team;
  norm_t norm; /* for the fused kernels, in place of `recv` */
} one_shot_t;

typedef struct bulk {
  team_t team;
  annex_t *annexes[CUDA_MAX_RANKS];
  const char *sends[CUDA_MAX_RANKS]; /* peers' tensors are there only if they are symmetric */
  char *recvs[CUDA_MAX_RANKS];
  uint64_t bytes;
  uint32_t chunk_bytes; /* each slice's part of a stage */
  bool in_one_shot;     /* if it is staged, each rank reduces all of it */
  arithmetic_t arithmetic;
} bulk_t;

/* Any collective, as a span to and a span from each peer. The last is this rank's own. */
typedef struct exchange {
  team_t team;
  const char *to[CUDA_MAX_RANKS];
  char *from[CUDA_MAX_RANKS];
  uint64_t to_bytes[CUDA_MAX_RANKS], from_bytes[CUDA_MAX_RANKS];
  arithmetic_t arithmetic;
  bool counts_are_pairwise; /* as in an uneven all-to-all */
  lanes_t lanes;
  /* In place of lanes. */
  char *stages[CUDA_MAX_RANKS]; /* each rank's first */
  uint32_t stage_bytes;
  uint32_t chunk_bytes; /* each span's part of a stage */
  /* Around a gate. */
  uint64_t done;  /* of each span, by earlier rounds */
  bool multicast; /* all peers get the same span, which is staged once */
} exchange_t;

typedef struct gpu_message {
  char *data;
  uint64_t bytes;
  uint64_t signature[2];
  uint64_t poison;
} gpu_message_t;

/* The messages to or from one peer. */
typedef struct route {
  char *slots;          /* the sender's in the receiver's annex, if a message needs them */
  uint64_t rows_needed; /* it cannot end before the peer has called for so many; 0 in a graph */
  uint8_t peer, sends;
  uint8_t first, count;
} route_t;

/* What a transfer kernel does when a queue is full or empty. */
typedef enum stalling { STALL_WAITS, STALL_RETURNS, STALL_RETURNS_TO_GATE } stalling_t;

/* Each route has a block for each queue. A message's pieces are dealt to the queues in turn. */
typedef struct transfers {
  team_t team;
  uint32_t queues;
  stalling_t stalling;
  bool resumes;    /* from the cursors */
  bool uses_gates; /* the peer may be waiting at one */
  route_t routes[2 * MAX_PEERS];
  gpu_message_t messages[MAX_MESSAGES];
} transfers_t;

/* Reduces `count` inputs that lie `stride` bytes apart, aligned and padded to whole vectors. */
typedef struct local_reduce {
  const char *inputs;
  char *out;
  uint64_t stride, bytes;
  int32_t count;
  arithmetic_t arithmetic;
} local_reduce_t;

#endif
