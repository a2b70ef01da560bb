#include "engine.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

void installed_path(const char *name, char path[PATH_MAX]) {
  Dl_info library;
  dladdr(galop_version(), &library);
  int folder = (int)(strrchr(library.dli_fname, '/') - library.dli_fname);
  snprintf(path, PATH_MAX, "%.*s/%s", folder, library.dli_fname, name);
  if (access(path, F_OK) != 0)
    snprintf(path, PATH_MAX, "%.*s/galop/%s", folder, library.dli_fname, name);
}

galop_status_t engine_call(engine_t *e, const char *name, const galop_value_t *args, int32_t count,
                           galop_ref_t **out) {
  galop_ref_t *function;
  GALOP_TRY(galop_session_function(e->session, e->module, name, &function));
  galop_status_t status = galop_session_call(e->session, function, args, count, out);
  galop_release(function);
  return status;
}

galop_status_t engine_ask(engine_t *e, galop_ref_t *function, const galop_value_t *args,
                          int32_t count, int worker, int32_t *token) {
  galop_ref_t *result;
  galop_value_t value;
  GALOP_TRY(galop_session_call(e->session, function, args, count, &result));
  galop_status_t status = galop_session_get(e->session, result, worker, &value);
  galop_release(result);
  if (status == GALOP_OK)
    *token = (int32_t)value.as.integer;
  return status;
}

galop_status_t engine_open(galop_session_t *session, const galop_session_options_t *layout,
                           const char *folder, const config_t *config, const library_t *library,
                           engine_t *e) {
  char path[PATH_MAX];
  *e = (engine_t){.ops = library ? &library_engine : &own_engine,
                  .session = session,
                  .layout = *layout,
                  .config = config,
                  .library = library};
  e->layout.groups = MAX(layout->groups, 1);
  installed_path("galop-generate.so", path);
  GALOP_TRY(galop_session_load(session, path, &e->module));
  return e->ops->load(e, folder);
}

void engine_close(engine_t *e) {
  void *handles[] = {e->recorded_step, e->end_step,   e->run_step,    e->begin_step, e->logits,
                     e->model,         e->read_token, e->read_prompt, e->module};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
    galop_release(handles[i]);
  free(e->cached);
}

galop_status_t engine_reserve(engine_t *e, int length) {
  if (length <= e->context)
    return GALOP_OK;
  galop_release(e->logits);
  free(e->cached);
  e->logits = NULL;
  e->length = 0;
  e->context = MAX(length, (int)MIN(2L * e->context, e->config->max_positions));
  if (!(e->cached = calloc((size_t)e->context, sizeof *e->cached)))
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  GALOP_TRY(e->ops->reserve(e));
  return galop_session_sync(e->session, GALOP_ALL_WORKERS);
}

/* Some kinds of RoPE change with the sequence's length, and the keys in the cache then go stale. */
static bool rope_is_unchanged(const config_t *config, int length) {
  rope_t first = {0}, now = {0};
  config_rope(config, 1, &first);
  config_rope(config, length, &now);
  for (int i = 0; i < config->head_dim / 2; i++)
    if (first.frequencies[i] != now.frequencies[i])
      return false;
  return first.scale == now.scale;
}

galop_status_t engine_start(engine_t *e, const int32_t *tokens, int count, int *read,
                            int32_t *likeliest) {
  int kept = 0;
  if (e->library || rope_is_unchanged(e->config, MAX(count, e->length)))
    while (kept < MIN(e->length, count - 1) && e->cached[kept] == tokens[kept])
      kept++;
  e->length = kept;
  *read = count - kept;
  memcpy(e->cached, tokens, (size_t)count * sizeof *tokens);
  return e->ops->read(e, count, likeliest);
}

galop_status_t engine_append(engine_t *e, int32_t token, int32_t *likeliest) {
  e->cached[e->length] = token;
  return e->ops->read(e, e->length + 1, likeliest);
}

galop_status_t engine_logits(engine_t *e, float *out) {
  return e->ops->logits(e, out);
}

galop_status_t engine_memory(engine_t *e, int64_t *reserved_bytes, int64_t *growths) {
  galop_ref_t *memory = NULL;
  galop_status_t status = engine_call(e, "memory", NULL, 0, &memory);
  *reserved_bytes = *growths = 0;
  for (int id = 0; id < galop_session_workers(e->session) && status == GALOP_OK; id++) {
    galop_value_t figures;
    if ((status = galop_session_get(e->session, memory, id, &figures)) != GALOP_OK)
      break;
    *reserved_bytes += ((galop_shape_t *)figures.as.pointer)->dims[0];
    *growths += ((galop_shape_t *)figures.as.pointer)->dims[1];
    galop_value_clear(&figures);
  }
  galop_release(memory);
  return status;
}
