// The system's sockets, as far as the server meets them beside libmicrohttpd.
#pragma once

#ifdef _WIN32
#include <ws2tcpip.h>
#define poll WSAPoll
#else
#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <unistd.h>
#endif
