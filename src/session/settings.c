#include "session/settings.h"

#include "base/host.h"
#include "device/device.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* With no `given` id, the workers of a host take its GPUs in turn. */
static galop_status_t choose_device(const int *given, int id, int id_on_host,
                                    settings_t *settings) {
  int devices;
  const device_ops_t *exists;
  GALOP_TRY(galop_device_count(settings->device_type, &devices));
  settings->device_ids[id] = given ? *given : id_on_host % devices;
  return device_open((DLDevice){settings->device_type, settings->device_ids[id]}, &exists);
}

static const int *given_device(const galop_session_options_t *options, int id) {
  return options->device_ids ? &options->device_ids[id] : NULL;
}

static galop_status_t choose_common(const galop_session_options_t *options, int workers,
                                    settings_t *settings) {
  *settings = (settings_t){.version = GALOP_VERSION,
                           .control_bytes = sizeof(control_t),
                           .controller = getpid(),
                           .workers = workers,
                           .groups = options->groups ? options->groups : 1,
                           .mode = options->mode,
                           .device_type = options->device_type ? options->device_type : kDLCPU};
  if (options->local_worker0 && !replaces_workers(settings))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "local_worker0 is only for GALOP_MODE_PROCESS and GALOP_MODE_NETWORK");
  if (options->mpi_comm && options->mode != GALOP_MODE_MPI)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "an MPI communicator is only for GALOP_MODE_MPI");
  if ((options->address || options->secret) && options->mode != GALOP_MODE_NETWORK)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "an address or secret is only for GALOP_MODE_NETWORK");
  if (options->max_replacements < 0)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "max_replacements is negative");
  settings->local_worker0 = options->local_worker0;
  if (settings->groups < 1 || workers % settings->groups)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "cannot divide %d workers into %d groups", workers,
                      settings->groups);
  snprintf(settings->backend, sizeof settings->backend, "%s",
           options->backend ? options->backend : "auto");
  GALOP_TRY(timeout_to_ns(options->timeout, &settings->timeout_ns));
  return galop_comm_backend_check(options->backend);
}

galop_status_t settings_choose(const galop_session_options_t *options, settings_t *out) {
  int workers = options->workers ? options->workers : 1;
  if (workers < 1 || workers > GALOP_MAX_HOST_RANKS)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a session on one host has 1 to %d workers, not %d",
                      GALOP_MAX_HOST_RANKS, workers);
  if (options->mode != GALOP_MODE_THREAD && options->mode != GALOP_MODE_PROCESS)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "unknown mode %d", (int)options->mode);
  GALOP_TRY(choose_common(options, workers, out));
  out->crowded = workers + 1 > host_cores();
  for (int id = 0; id < workers; id++)
    GALOP_TRY(choose_device(given_device(options, id), id, id, out));
  return GALOP_OK;
}

galop_status_t settings_choose_for_network(const galop_session_options_t *options,
                                           settings_t *out) {
  int workers = options->workers ? options->workers : 1;
  if (workers < 1 || workers > GALOP_MAX_RANKS)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a session has 1 to %d workers, not %d", GALOP_MAX_RANKS,
                      workers);
  GALOP_TRY(choose_common(options, workers, out));
  out->crowded = host_cores() < 2;
  for (int id = 1; id < workers; id++) {
    out->device_ids[id] = options->device_ids ? options->device_ids[id] : -1;
    if (options->device_ids && out->device_ids[id] < 0)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "worker %d's device id is negative", id);
  }
  return choose_device(given_device(options, 0), 0, 0, out);
}

galop_status_t settings_adopt(const galop_session_options_t *options, const int *device_id,
                              relay_t *relay) {
  settings_t *settings = &relay->control->settings;
  GALOP_TRY(choose_common(options, relay->size, settings));
  settings->crowded = host_cores() < 2;
  return choose_device(device_id, relay->rank, galop_bootstrap_local_rank(relay->bootstrap),
                       settings);
}

static galop_status_t agree(const galop_session_options_t *options, relay_t *relay) {
  settings_t *settings = &relay->control->settings;
  if (options->workers && options->workers != relay->size)
    return GALOP_FAIL(
        GALOP_ERR_ARGUMENT,
        "%d workers were asked for, and the MPI job has %d rank%s: start one for each",
        options->workers, relay->size, relay->size == 1 ? "" : "s");
  GALOP_TRY(settings_adopt(options, given_device(options, relay->rank), relay));
  int mine[] = {settings->groups, (int)settings->device_type}, all[GALOP_MAX_RANKS][LENGTH(mine)];
  GALOP_TRY(bootstrap_all_gather(relay->bootstrap, mine, sizeof mine, all));
  for (int rank = 1; rank < relay->size; rank++)
    if (memcmp(all[rank], all[0], sizeof mine) != 0)
      return GALOP_FAIL(GALOP_ERR_MISMATCH,
                        "ranks 0 and %d ask for different groups or kinds of device", rank);
  return GALOP_OK;
}

galop_status_t settings_agree(const galop_session_options_t *options, relay_t *relay) {
  return bootstrap_abort_on(relay->bootstrap, agree(options, relay));
}
