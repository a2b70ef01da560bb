#include "library.h"

#include <galop/module.h>

#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SONAME "libucp.so.0"
#define HOW_TO_INSTALL "run `pip install 'galop[hosts]'`, or set GALOP_UCX to a " SONAME

library_t ucx;

static _Thread_local char latest_line[256];

/* UCX would print on standard output, and does so for every peer that is lost. */
static ucs_log_func_rc_t keep_line(const char *file, unsigned line, const char *function,
                                   ucs_log_level_t level, const ucs_log_component_config_t *config,
                                   const char *format, va_list args) {
  vsnprintf(latest_line, sizeof latest_line, format, args);
  return UCS_LOG_FUNC_RC_STOP;
}

static bool find_in_site(void *path, const char *site) {
  return snprintf(path, PATH_MAX, "%s/libucx/lib/" SONAME, site) < PATH_MAX &&
         access(path, F_OK) == 0;
}

static void *open_best(void) {
  const char *chosen = getenv("GALOP_UCX");
  char path[PATH_MAX];
  if (chosen && *chosen)
    return dlopen(chosen, RTLD_NOW);
  if (galop_python_sites_search(NULL, find_in_site, path))
    return dlopen(path, RTLD_NOW);
#ifdef UCX_FOLDER
  if (access(UCX_FOLDER "/" SONAME, F_OK) == 0)
    return dlopen(UCX_FOLDER "/" SONAME, RTLD_NOW);
#endif
  return dlopen(SONAME, RTLD_NOW);
}

/* As it loads, UCX takes the fatal signals and SIGHUP for its own debugging. */
static void *open_keeping_signals(void) {
  static const int taken[] = {SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
  struct sigaction before[sizeof taken / sizeof *taken];
  for (size_t i = 0; i < sizeof taken / sizeof *taken; i++)
    sigaction(taken[i], NULL, &before[i]);
  void *handle = open_best();
  for (size_t i = 0; i < sizeof taken / sizeof *taken; i++)
    sigaction(taken[i], &before[i], NULL);
  return handle;
}

galop_status_t library_open(void) {
  if (ucx.major)
    return GALOP_OK;
  void *in_use = dlopen(SONAME, RTLD_NOW | RTLD_NOLOAD); /* as by an MPI; a second would clash */
  void *handle = in_use ? in_use : open_keeping_signals();
  if (!handle)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s; " HOW_TO_INSTALL, dlerror());
  library_t found = {0};
  bool is_whole = true;
#define LOAD(name) is_whole &= (*(void **)&found.name = dlsym(handle, #name)) != NULL;
  UCX_SYMBOLS(LOAD)
  if (is_whole)
    found.ucp_get_version(&found.major, &found.minor, &(unsigned){0});
  if (found.major != 1 || found.minor < 13)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "the library found is not UCX 1.13 or a later 1.x; " HOW_TO_INSTALL);
  if (!in_use && !getenv("UCX_LOG_LEVEL"))
    found.ucs_log_push_handler(keep_line);
  ucx = found;
  return GALOP_OK;
}

galop_status_t ucx_status(ucs_status_t status, const char *call) {
  if (status == UCS_OK)
    return GALOP_OK;
  return GALOP_FAIL(status == UCS_ERR_NO_MEMORY ? GALOP_ERR_MEMORY : GALOP_ERR_UNAVAILABLE,
                    "%s failed: %s%s%s", call, ucx.ucs_status_string(status),
                    *latest_line ? "; UCX says: " : "", latest_line);
}

/* A variable that the user has set stands. */
static galop_status_t set_default(ucp_config_t *config, const char *variable, const char *value) {
  const char *name = variable + strlen("UCX_");
  if (ucx.minor < 15 && strncmp(name, "TCP_", strlen("TCP_")) == 0)
    name += strlen("TCP_");
  return getenv(variable) ? GALOP_OK
                          : ucx_status(ucx.ucp_config_modify(config, name, value), variable);
}

/* Over TCP a whole fragment goes in one write, from where it lies. That is as fast as a bare
 * socket, and needs none of UCX's remote writes, which anyone who connects could use. A
 * segment must hold the longest fragment (comm/cluster/layout.c), or UCX copies it together. */
static galop_status_t configure(ucp_config_t *config, const char *interface) {
  GALOP_TRY(set_default(config, "UCX_TCP_PUT_ENABLE", "n"));
  GALOP_TRY(set_default(config, "UCX_TCP_RX_SEG_SIZE", "1032k"));
  GALOP_TRY(set_default(config, "UCX_RNDV_THRESH", "inf"));
  GALOP_TRY(set_default(config, "UCX_ZCOPY_THRESH", "4k"));
  if (!interface)
    return GALOP_OK;
  GALOP_TRY(set_default(config, "UCX_TLS", "tcp"));
  return set_default(config, "UCX_NET_DEVICES", interface);
}

galop_status_t library_start(const char *interface, ucp_context_h *out) {
  ucp_config_t *config;
  TRY_UCX(ucp_config_read, NULL, NULL, &config);
  galop_status_t status = configure(config, interface);
  ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_AM};
  if (status == GALOP_OK)
    status = ucx_status(ucx.ucp_init_version(ucx.major, ucx.minor, &parameters, config, out),
                        "ucp_init");
  ucx.ucp_config_release(config);
  return status;
}
