#include "comm/signature.h"

#include "base/error.h"
#include "comm/reduction.h"

#include <galop/comm.h>

#include <inttypes.h>

/* NOLINTBEGIN(readability-redundant-casting): GCC warns of comparing two kinds of enum */
_Static_assert(sizeof(signature_t) == 16 && GALOP_MAX_RANKS <= (int)ANY_RANK,
               "it travels as two words");
_Static_assert((int)OP_RECV == GALOP_OP_RECV, "see operation_t");
/* NOLINTEND(readability-redundant-casting) */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "see signature_make");

const char *operation_name(operation_t operation) {
  static const char *const names[] = {"barrier",      "allreduce",   "reduce",  "reduce_scatter",
                                      "allgather",    "broadcast",   "scatter", "gather",
                                      "all_to_all",   "send",        "recv",    "split",
                                      "graph launch", "nothing more"};
  return (size_t)operation < LENGTH(names) ? names[operation] : "an unknown operation";
}

signature_text_t signature_text(const signature_t *signature) {
  operation_t operation = signature->operation;
  signature_text_t out = {""};
#define APPEND(...) text_append(out.text, sizeof out.text, __VA_ARGS__)
  APPEND("%s", operation_name(operation));
  if (operation == OP_BARRIER || operation > OP_RECV)
    return out;
  APPEND("(");
  if (operation <= OP_REDUCE_SCATTER)
    APPEND("%s, ", reduction_name(signature->reduction));
  if (signature->flags & SIGNATURE_UNEVEN)
    APPEND("given counts, ");
  if (!(signature->flags & SIGNATURE_UNEVEN) || operation != OP_ALL_TO_ALL)
    APPEND("%" PRId64 " of ", signature->count);
  APPEND("%s", galop_dtype_name(signature->dtype));
  if (operation == OP_RECV && signature->root == ANY_RANK)
    APPEND(", from any rank");
  else if (operation == OP_SEND || operation == OP_RECV)
    APPEND(", %s rank %d", operation == OP_SEND ? "to" : "from", signature->root);
  else if (operation == OP_REDUCE || (operation >= OP_BROADCAST && operation <= OP_GATHER))
    APPEND(", root %d", signature->root);
  APPEND("%s)", signature->flags & SIGNATURE_ON_GPU ? ", on the GPU" : "");
  return out;
}

galop_status_t fail_disagreement(int rank, const signature_t *ours, int peer,
                                 const signature_t *theirs) {
  return GALOP_FAIL(GALOP_ERR_MISMATCH, "ranks disagree: rank %d called %s, rank %d called %s",
                    rank, signature_text(ours).text, peer, signature_text(theirs).text);
}

galop_status_t fail_counts_differ(int part, int rank, int64_t ours, int peer, int64_t theirs) {
  return GALOP_FAIL(GALOP_ERR_MISMATCH,
                    "ranks disagree: the count of part %d is %" PRId64 " on rank %d and %" PRId64
                    " on rank %d",
                    part, ours, rank, theirs, peer);
}

galop_status_t fail_count_unexpected(int sender, int64_t sent, int receiver, int64_t expected) {
  return GALOP_FAIL(GALOP_ERR_MISMATCH,
                    "ranks disagree: rank %d sends %" PRId64
                    " elements to rank %d, which expects %" PRId64,
                    sender, sent, receiver, expected);
}
