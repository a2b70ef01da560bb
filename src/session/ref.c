/* References. They are recycled, so a warm call allocates nothing. */
#include "base/object.h"
#include "session/controller.h"

#include <stdlib.h>

void ref_recycle(galop_ref_t *ref) {
  galop_session_t *session = ref->session;
  ref->next = atomic_load_explicit(&session->released, memory_order_relaxed);
  while (!atomic_compare_exchange_weak(&session->released, &ref->next, ref))
    continue;
}

void refs_take_released(galop_session_t *session) {
  for (galop_ref_t *ref = atomic_exchange(&session->released, NULL), *next; ref; ref = next) {
    next = ref->next;
    if (ref->recipe && journal_keeps_register(ref))
      continue;
    ref->next = session->unsent;
    session->unsent = ref;
  }
}

static void delete_ref(void *self, int flags) {
  galop_ref_t *ref = self;
  galop_session_t *session = ref->session;
  if (!(flags & DELETE_MEMORY))
    return;
  ref_recycle(ref);
  galop_release(session);
}

bool ref_is_ours(const galop_object_t *object) {
  return object->deleter == delete_ref;
}

galop_status_t ref_create(galop_session_t *session, galop_ref_t **out) {
  galop_ref_t *ref = session->spare;
  if (ref) {
    session->spare = ref->next;
  } else {
    ref = session->next_register < OPERAND_LOCAL ? malloc(sizeof *ref) : NULL;
    if (!ref)
      return FAIL_MEMORY();
    ref->own_register = session->next_register++;
  }
  ref->header = (galop_object_t){OBJECT_FIRST_COUNTS, GALOP_TYPE_REF, 0, delete_ref};
  ref->session = galop_retain(session);
  ref->operand = ref->own_register;
  ref->recording = 0;
  ref->recipe = NULL;
  ref->repeat = REPEAT_NEVER;
  ref->takes_path = ref->has_string = false;
  *out = ref;
  return GALOP_OK;
}

void ref_take_back(galop_ref_t *ref) {
  ref->next = ref->session->spare;
  ref->session->spare = ref;
  galop_release(ref->session);
}

static galop_status_t check_session(const galop_session_t *session, const galop_ref_t *ref) {
  if (!ref || !ref_is_ours(&ref->header) || ref->session != session)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the reference is NULL, or not of this session");
  return GALOP_OK;
}

galop_status_t ref_check(const galop_session_t *session, const galop_ref_t *ref) {
  GALOP_TRY(check_session(session, ref));
  if (ref->recording && ref->recording != session->recording)
    return GALOP_FAIL(GALOP_ERR_STATE,
                      "the reference belongs to a program that is already recorded");
  return GALOP_OK;
}

galop_status_t ref_check_has_value(const galop_session_t *session, const galop_ref_t *ref) {
  GALOP_TRY(check_session(session, ref));
  if (ref->recording)
    return GALOP_FAIL(GALOP_ERR_STATE,
                      "the reference belongs to a program that is already recorded, or being so");
  return GALOP_OK;
}

void ref_free_all(galop_session_t *session) {
  while (atomic_load(&session->released))
    refs_take_released(session);
  galop_ref_t *lists[] = {session->spare, session->unsent};
  for (size_t i = 0; i < LENGTH(lists); i++)
    for (galop_ref_t *ref = lists[i], *next; ref; ref = next) {
      next = ref->next;
      free(ref);
    }
}
