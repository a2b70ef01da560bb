/* Commands, as the controller writes them and every worker reads them in place. */
#ifndef GALOP_SESSION_COMMAND_H
#define GALOP_SESSION_COMMAND_H

#include <galop/value.h>

#include <stdatomic.h>

/* A command is for its `worker`, or for GALOP_ALL_WORKERS. Others only clear its registers. */
typedef enum command_kind {
  COMMAND_SKIP,   /* pads the end of the ring */
  COMMAND_CALL,   /* result = subject(args) */
  COMMAND_BEGIN,  /* starts a program of `subject` parameters */
  COMMAND_RECORD, /* as a call, but kept as the program's next step */
  COMMAND_END,    /* result = the program, which returns `subject`; args: flags */
  COMMAND_SYNC,   /* waits for the stream */
  COMMAND_WRITE,  /* fills the tensor `subject` from the pipe; args: dtype, count */
  COMMAND_ASSIGN, /* subject = the one argument */
  COMMAND_CHDIR,  /* changes a process's working folder; args: its path */
  COMMAND_SET,    /* subject = the controller's value; args, for threads: whether to copy tensors */
  /* From here on they run in a sleeping session too, as a sync does. */
  COMMAND_TRACE,  /* takes the step `subject` of tracing; result = the copy */
  COMMAND_DRAIN,  /* recovery: waits for the stream, whatever has failed */
  COMMAND_RESET,  /* recovery: resets the communicators; args, if any: the workers that are new */
  COMMAND_RESUME, /* recovery: joins again what had to be given up */
  COMMAND_REJOIN, /* recovery: makes `world` and `group` with new workers; args: the epoch */
  COMMAND_AUDIT,  /* recovery: says in the control block if the weight `subject` has changed */
  COMMAND_LOSE,   /* recovery: takes back `subject`, which was restored from such a weight */
} command_kind_t;

enum {
  COMMAND_REPLIES = 1,    /* GALOP_CALL_REPLY */
  COMMAND_IS_TIMED = 2,   /* the last argument is not the function's, but its timeout in ns */
  COMMAND_HAS_COPIES = 4, /* some argument is ARG_ENCODED or ARG_UPLOADED */
  /* The rest are for the journal. */
  COMMAND_OUTLASTS_DEATH = 8, /* survivors run it, since the dead worker's replacement will */
  COMMAND_RESTORES = 16,      /* it is repeated; a communicator in `result` is made anew in place */
  COMMAND_IS_QUIET = 32,      /* its failure is not the session's */
};

enum { TRACE_START, TRACE_COPY, TRACE_STOP };

/* An operand numbers a register, which holds one value on each worker. With OPERAND_LOCAL it
 * numbers a program's own value instead: its parameters, then the result of each step. */
typedef uint32_t operand_t;
#define OPERAND_LOCAL UINT32_C(0x80000000)
#define NO_OPERAND UINT32_MAX

/* Every worker starts with these built-in functions in its first registers. */
enum { REGISTER_LOAD, REGISTER_LOOKUP, REGISTER_EMPTY, REGISTER_BIND, FIXED_REGISTERS };

/* Types of argument that only commands have: a value in the pipe's format, and an upload's number.
 */
enum { ARG_ENCODED = GALOP_TYPE_ARRAY, ARG_UPLOADED = GALOP_TYPE_OBJECT };

/* Followed by the arguments, then the registers to clear before it runs, then the arguments' data.
 * A reference's payload is its operand. That of a string, bytes, a shape or an encoded value is
 * the data's offset from the start of the command, and `small_size` is its length in bytes. */
typedef struct command {
  _Atomic uint64_t position; /* in the ring, counted from the session's start; written last */
  uint32_t bytes;
  uint8_t kind, flags;
  uint16_t release_count;
  operand_t subject, result;
  int32_t arg_count, worker;
  galop_value_t args[];
} command_t;

static inline operand_t *command_releases(const command_t *command) {
  return (operand_t *)(command->args + command->arg_count);
}

#endif
