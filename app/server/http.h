// The listening socket and its connections.
#pragma once

#include "server.h"

// Logs the address once it listens.
struct MHD_Daemon *http_start(server *s, pumice_error *err);

// Closes the connections and waits for their threads. `daemon` may be NULL.
void http_stop(struct MHD_Daemon *daemon);
