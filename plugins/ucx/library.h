/* UCX's library, which is opened at run time. */
#ifndef GALOP_PLUGINS_UCX_LIBRARY_H
#define GALOP_PLUGINS_UCX_LIBRARY_H

#include <galop/status.h>

#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#define UCX_SYMBOLS(X)                                                                             \
  X(ucp_am_recv_data_nbx)                                                                          \
  X(ucp_am_send_nbx)                                                                               \
  X(ucp_cleanup)                                                                                   \
  X(ucp_config_modify)                                                                             \
  X(ucp_config_read)                                                                               \
  X(ucp_config_release)                                                                            \
  X(ucp_ep_close_nbx)                                                                              \
  X(ucp_ep_create)                                                                                 \
  X(ucp_get_version)                                                                               \
  X(ucp_get_version_string)                                                                        \
  X(ucp_init_version)                                                                              \
  X(ucp_request_check_status)                                                                      \
  X(ucp_request_free)                                                                              \
  X(ucp_worker_create)                                                                             \
  X(ucp_worker_destroy)                                                                            \
  X(ucp_worker_get_address)                                                                        \
  X(ucp_worker_progress)                                                                           \
  X(ucp_worker_release_address)                                                                    \
  X(ucp_worker_set_am_recv_handler)                                                                \
  X(ucs_log_push_handler)                                                                          \
  X(ucs_status_string)

#define UCX_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
typedef struct library {
  UCX_SYMBOLS(UCX_MEMBER)
  unsigned major, minor;
} library_t;

extern library_t ucx;

/* Fails with what to install. One thread at a time may call it. */
galop_status_t library_open(void);

/* `interface` is the only one to use, or NULL to leave that to UCX's settings. */
galop_status_t library_start(const char *interface, ucp_context_h *out);

/* Fails with UCX's own words unless `status` is UCS_OK. */
galop_status_t ucx_status(ucs_status_t status, const char *call);

#define TRY_UCX(name, ...) GALOP_TRY(ucx_status(ucx.name(__VA_ARGS__), #name))

#endif
