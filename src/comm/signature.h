/* What ranks must agree on in a collective. It travels beside the flags of every message. */
#ifndef GALOP_COMM_SIGNATURE_H
#define GALOP_COMM_SIGNATURE_H

#include <galop/tensor.h>

/* It begins as galop_op_kind_t does. */
typedef enum operation {
  OP_BARRIER,
  OP_ALLREDUCE,
  OP_REDUCE,
  OP_REDUCE_SCATTER,
  OP_ALLGATHER,
  OP_BROADCAST,
  OP_SCATTER,
  OP_GATHER,
  OP_ALL_TO_ALL,
  OP_SEND,
  OP_RECV,
  OP_SPLIT,
  OP_GRAPH,
  OP_GRAPH_END,
} operation_t;

enum { ANY_RANK = UINT16_MAX }; /* as the `root` of a receive */

enum { SIGNATURE_UNEVEN = 1, SIGNATURE_ON_GPU = 2 };

typedef union signature {
  struct {
    uint8_t operation;
    uint8_t reduction : 4, flags : 4;
    uint16_t root;
    DLDataType dtype;
    int64_t count; /* of one part; with uneven parts, of all (0 in an all-to-all) */
  };
  uint64_t words[2];
} signature_t;

/* Built as whole words: reading one back after storing its bytes singly would stall. */
static inline signature_t signature_make(operation_t operation, int reduction, int flags, int root,
                                         DLDataType dtype, int64_t count) {
  uint64_t type = dtype.code | (uint64_t)dtype.bits << 8 | (uint64_t)dtype.lanes << 16;
  uint64_t call =
      operation | (uint64_t)reduction << 8 | (uint64_t)flags << 12 | (uint64_t)(uint16_t)root << 16;
  return (signature_t){.words = {call | type << 32, (uint64_t)count}};
}

static inline bool signature_equal(const signature_t *a, const signature_t *b) {
  return ((a->words[0] ^ b->words[0]) | (a->words[1] ^ b->words[1])) == 0;
}

const char *operation_name(operation_t operation);

/* As in signature_text(s).text: "allreduce(sum, 8 of float32)". */
typedef struct signature_text {
  char text[160];
} signature_text_t;
signature_text_t signature_text(const signature_t *signature);

/* Fails with both sides. */
galop_status_t fail_disagreement(int rank, const signature_t *ours, int peer,
                                 const signature_t *theirs);
galop_status_t fail_counts_differ(int part, int rank, int64_t ours, int peer, int64_t theirs);
galop_status_t fail_count_unexpected(int sender, int64_t sent, int receiver, int64_t expected);

/* Fails unless a receive fits the send that it meets. */
static inline galop_status_t check_sent(int rank, const signature_t *ours, int peer,
                                        const signature_t *theirs) {
  return theirs->count == ours->count && theirs->flags == ours->flags &&
                 galop_dtype_equal(theirs->dtype, ours->dtype)
             ? GALOP_OK
             : fail_disagreement(rank, ours, peer, theirs);
}

#endif
