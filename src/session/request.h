/* Requests: what the controller asks of one worker, out of turn with its commands. There is one at
 * a time. The answer comes through the pipe: an integer, and after ANSWER_READY what was asked for.
 */
#ifndef GALOP_SESSION_REQUEST_H
#define GALOP_SESSION_REQUEST_H

#include "session/command.h"

typedef enum request_kind {
  REQUEST_GET,     /* the value of `subject` */
  REQUEST_READ,    /* its elements, which must be `count` of `dtype` */
  REQUEST_DETAILS, /* those of its failure, or with NO_OPERAND of the worker's first */
  REQUEST_UPLOAD,  /* keep the value in the pipe as upload number `count`, for a coming call */
} request_kind_t;

/* The positions are those after a command. */
typedef struct request {
  uint32_t kind;
  operand_t subject;
  uint64_t used_at;   /* the last that named `subject` */
  uint64_t issued_at; /* the last of all */
  uint64_t reached;   /* the last that the worker is known to have run with no failure */
  uint32_t was_taken; /* by a call after the one that made it */
  DLDataType dtype;
  int64_t count;
} request_t;

/* A negative answer is a failure's status, and its message follows. A greater one than these is a
 * position that the worker must reach first, since a call before it could change the value. */
enum { ANSWER_READY, ANSWER_STREAM_BUSY };

#endif
