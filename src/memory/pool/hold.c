/* Memory that a stream or a graph may still touch. */
#include "memory/pool/state.h"

#include <stdlib.h>

galop_status_t add_use(arena_t *home, block_t *block, arena_t *user) {
  for (const use_t *use = block->uses; use; use = use->next)
    if (use->user == user)
      return GALOP_OK;
  use_t *use = malloc(sizeof *use);
  if (!use)
    return FAIL_MEMORY();
  *use = (use_t){.next = block->uses, .user = user, .home = home, .block = block};
  block->uses = use;
  user->pins++;
  return GALOP_OK;
}

static void begin_hold(use_t *hold) {
  arena_t *user = hold->user;
  use_t **list = arena_may_give(user) ? &user->pool->holds : &user->graph_holds;
  if (!user->for_graph)
    stream_mark(user->stream, &hold->event); /* if it fails, clear_holds tries again */
  hold->number = ++user->pool->holds_made;
  hold->next = *list;
  *list = hold;
}

void hold_block(arena_t *home, block_t *block) {
  block->retired = true;
  block->holds = 0;
  for (use_t *use; (use = block->uses); block->holds++) {
    block->uses = use->next;
    begin_hold(use);
  }
  if (!block->holds)
    heap_give_back(&home->heap, block);
}

void hold_leaving(use_t *hold, span_t memory) {
  *hold = (use_t){.user = memory.arena, .leaving = memory};
  memory.arena->pins++;
  memory.arena->pool->leaving_bytes += memory.bytes;
  begin_hold(hold);
}

static void end_hold(use_t *hold) {
  if (hold->block) {
    arena_lock(hold->home);
    if (--hold->block->holds == 0)
      heap_give_back(&hold->home->heap, hold->block);
    arena_note_change(hold->home);
    arena_unlock(hold->home);
  } else {
    hold->user->pool->leaving_bytes -= hold->leaving.bytes;
    return_memory(hold->leaving);
  }
  hold->user->pins--;
  galop_release(hold->event);
  free(hold);
}

void clear_holds(pool_t *pool) {
  for (use_t **link = &pool->holds, *hold; (hold = *link);) {
    if (!hold->user->for_graph && !stream_has_passed(hold->user->stream, &hold->event, false)) {
      link = &hold->next;
      continue;
    }
    *link = hold->next;
    end_hold(hold);
  }
}

void clear_graph_holds(arena_t *arena) {
  for (use_t *hold; (hold = arena->graph_holds); end_hold(hold))
    arena->graph_holds = hold->next;
}

/* One on a stream that another library is capturing may have no event until that ends. */
static bool can_await(const use_t *hold) {
  return hold->event || !stream_is_out_of_reach(hold->user->stream);
}

galop_status_t await_holds(pool_t *pool, const arena_t *only) {
  for (uint64_t last = pool->holds_made;;) {
    clear_holds(pool);
    use_t *hold = pool->holds; /* the newest, which the others seldom outlast */
    while (hold &&
           (hold->number > last || (only && hold->leaving.arena != only) || !can_await(hold)))
      hold = hold->next;
    if (!hold)
      return GALOP_OK;
    if (!hold->event)
      GALOP_TRY(stream_mark(hold->user->stream, &hold->event));
    galop_event_t *event = galop_retain(hold->event);
    pool_unlock(pool);
    galop_status_t status = galop_event_sync(event, 0);
    galop_release(event);
    pthread_mutex_lock(&pool->lock);
    GALOP_TRY(status);
  }
}
