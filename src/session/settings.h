/* Checking a session's options, and turning them into the settings that its workers read. */
#ifndef GALOP_SESSION_SETTINGS_H
#define GALOP_SESSION_SETTINGS_H

#include "session/relay.h"

galop_status_t settings_choose(const galop_session_options_t *options, settings_t *out);

/* Collective. Fills in those of the relay's control block, and checks that the ranks agree. */
galop_status_t settings_agree(const galop_session_options_t *options, relay_t *relay);

/* For the controller of GALOP_MODE_NETWORK. A worker that chooses its own device has the id -1. */
galop_status_t settings_choose_for_network(const galop_session_options_t *options, settings_t *out);

/* Local. Fills in the relay's settings for its own rank. `device_id` is NULL for the default. */
galop_status_t settings_adopt(const galop_session_options_t *options, const int *device_id,
                              relay_t *relay);

#endif
