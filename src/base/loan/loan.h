/* Lending counted objects, and the descriptors behind them, to processes of this host and user.
 *
 * A GPU's descriptors can only travel over a Unix socket. So from its first offer on, a process has
 * a thread that answers on one, whose name is in no file system. The lender retains an object for
 * as long as a borrower holds its loan, which ends at the latest with the borrower's process. */
#ifndef GALOP_BASE_LOAN_LOAN_H
#define GALOP_BASE_LOAN_LOAN_H

#include <galop/value.h>

/* Plain bytes that name an offer, and cannot be guessed. */
typedef struct loan_id {
  uint64_t lender, key[2];
} loan_id_t;

enum { LOAN_ANSWER_BYTES = 1280, NO_DESCRIPTOR = -1 };

/* These run on the lender's thread, and should not block. A failure reaches the borrower. */
typedef struct lender_ops {
  /* Optional. May give a counted object that lasts as long as the loan. */
  galop_status_t (*begin)(void *subject, void **attachment);
  /* `answer` is zeroed. A descriptor left in `*fd` is sent and closed. */
  galop_status_t (*answer)(void *subject, void *attachment, uint64_t question, void *answer,
                           int *fd);
} lender_ops_t;

/* Starts zeroed, apart from `ops` and `subject`. It does not retain the subject. */
typedef struct loan_offer {
  loan_id_t id;
  const lender_ops_t *ops;
  void *subject;
} loan_offer_t;

/* Gives the offer an id, unless it has one of this process. */
galop_status_t loan_offer(loan_offer_t *offer);

/* For the subject's destructor. Accepts one that was never offered. */
void loan_withdraw(loan_offer_t *offer);

/* Whether this process is the lender. */
bool loan_is_local(const loan_id_t *id);

typedef struct loan loan_t;

/* Fails with GALOP_ERR_PEER_LOST if the lender has ended, and with GALOP_ERR_NOT_FOUND if the
 * subject is gone. Releasing the loan waits a moment for the lender to hear of it. */
galop_status_t loan_take(const loan_id_t *id, int64_t timeout_ns, loan_t **out);

/* Stores the first `bytes` of the answer, and in `*fd` a descriptor to close, or NO_DESCRIPTOR. */
galop_status_t loan_ask(loan_t *loan, uint64_t question, void *answer, size_t bytes, int *fd);

#endif
