#include "http.h"

#include <stdlib.h>
#include <string.h>

#include "console.h"
#include "guards.h"
#include "metrics.h"
#include "sockets.h"
#include "transfer.h"

bool has_hung_up(const exchange *x) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(transfer_of(x)->connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    struct pollfd watched = {.fd = info->connect_fd, .events = POLLIN};
    char next;
    return poll(&watched, 1, 0) > 0 && recv(watched.fd, &next, 1, MSG_PEEK) <= 0;
}

// The time that the server takes is not the client's silence.
static void time_silence(const transfer *t, bool is_on) {
    unsigned seconds = is_on ? (unsigned)t->x.server->flags->serve.idle_seconds : 0;
    MHD_set_connection_option(t->connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

// Before the last byte is sent, so that the client's next request finds the place free.
static void leave_queue(exchange *x) {
    pthread_mutex_lock(&x->server->lock);
    release_claim(x->server, &x->held);
    pthread_mutex_unlock(&x->server->lock);
}

static ssize_t read_stream(void *context, uint64_t position, char *to, size_t room) {
    (void)position;
    transfer *t = context;
    if (t->sent == t->unsent.size)
        t->sent = t->unsent.size = 0;
    time_silence(t, false);
    while (t->more && !t->unsent.size && !t->unsent.has_failed)
        if (has_hung_up(&t->x) || !t->more(&t->x, t->more_context))
            t->more = NULL;
    time_silence(t, true);
    if (!t->more)
        leave_queue(&t->x);
    if (t->unsent.has_failed)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (!t->unsent.size)
        return MHD_CONTENT_READER_END_OF_STREAM;
    size_t size = t->unsent.size - t->sent < room ? t->unsent.size - t->sent : room;
    memcpy(to, t->unsent.bytes + t->sent, size);
    t->sent += size;
    return (ssize_t)size;
}

static void add_headers(const transfer *t, struct MHD_Response *response) {
    bool is_preflight = t->origin && t->status == 204;
    const char *const headers[][2] = {
        {"Content-Type", t->type},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"Referrer-Policy", "same-origin"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"Content-Security-Policy",
         t->policy ? t->policy : "default-src 'none'; frame-ancestors 'none'"},
        {"X-Accel-Buffering", t->more ? "no" : NULL}, // or nginx holds events back
        {"Retry-After", t->status == 429 ? "1" : NULL},
        {"WWW-Authenticate", t->status == 401 ? "Bearer" : NULL},
        {"Allow", t->status == 405 ? t->methods : NULL},
        {"Access-Control-Allow-Origin", t->origin},
        {"Access-Control-Allow-Methods", is_preflight ? "GET, POST" : NULL},
        {"Access-Control-Allow-Headers",
         is_preflight ? request_header(&t->x, "Access-Control-Request-Headers") : NULL},
    };
    for (size_t i = 0; i < COUNT(headers); i++)
        if (headers[i][1])
            MHD_add_response_header(response, headers[i][0], headers[i][1]);
}

static enum MHD_Result respond(transfer *t, const char *method, const char *path) {
    exchange *x = &t->x;
    if (t->unsent.has_failed)
        refuse_as(x, 503, NULL, "there is no memory for the answer");
    if (!t->status)
        refuse_as(x, 500, NULL, "the route gave no answer");
    if (failed(&x->err))
        answer_error(x);
    if (!t->more)
        leave_queue(x);
    count_answer(x->route, t->status);
    say(t->status == 500 ? SAY_WARNING : SAY_DEBUG, "%.16s %.200s: %d %s", method, path, t->status,
        failed(&x->err) ? x->err.message : "");

    struct MHD_Response *response =
        t->more ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 1 << 16, read_stream, t, NULL)
                : MHD_create_response_from_buffer(t->unsent.size, t->unsent.bytes,
                                                  MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    add_headers(t, response);
    enum MHD_Result result = MHD_queue_response(t->connection, (unsigned)t->status, response);
    MHD_destroy_response(response);
    return result;
}

static void check_size(exchange *x, uint64_t size) {
    if (size > MAX_BODY_BYTES)
        refuse_as(x, 413, NULL, "the body is larger than the limit of %d MiB",
                  MAX_BODY_BYTES >> 20);
}

static void count_exchange(server *s, int change) {
    pthread_mutex_lock(&s->lock);
    s->exchanges += change;
    pthread_mutex_unlock(&s->lock);
}

static const size_t MOST_DROPPED_BYTES = 2 * (size_t)MAX_BODY_BYTES;

// An answer before the body closes the connection, and a client that is still sending may then miss
// it. So a refused request is read to its end, unless it is far too large or the client waits.
static enum MHD_Result begin(transfer *t, const char *method, const char *path) {
    exchange *x = &t->x;
    const char *length = request_header(x, "Content-Length");
    uint64_t size = length ? strtoull(length, NULL, 10) : 0;
    find_route(x, method, path);
    check_guards(x);
    check_size(x, size);
    if (failed(&x->err) && (size > MOST_DROPPED_BYTES || request_header(x, "Expect")))
        return respond(t, method, path);
    return MHD_YES;
}

static enum MHD_Result receive(transfer *t, const char *bytes, size_t size) {
    t->received_size += size;
    check_size(&t->x, t->received_size);
    take_bytes(&t->x, size);
    if (!failed(&t->x.err))
        bytes_add(&t->received, bytes, size);
    return t->received_size <= MOST_DROPPED_BYTES ? MHD_YES : MHD_NO;
}

// Is called once for the headers, once for each piece of the body, and once more at its end.
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *bytes, size_t *size, void **state) {
    (void)version;
    transfer *t = *state;
    if (!t) {
        if (!(*state = t = calloc(1, sizeof *t)))
            return MHD_NO;
        t->x.server = context;
        t->connection = connection;
        count_exchange(context, 1);
        return begin(t, method, path);
    }
    size_t piece = *size;
    *size = 0;
    if (piece)
        return receive(t, bytes, piece);
    time_silence(t, false);
    read_body(&t->x);
    if (!failed(&t->x.err))
        t->x.route->run(&t->x);
    time_silence(t, true);
    return respond(t, method, path);
}

static void on_end(void *context, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode reason) {
    (void)connection, (void)reason;
    transfer *t = *state;
    if (!t)
        return;
    if (t->release)
        t->release(t->release_context);
    leave_queue(&t->x);
    free_body(&t->x);
    free(t->unsent.bytes);
    free(t);
    *state = NULL;
    count_exchange(context, -1);
}

// Only the log of libmicrohttpd says why it could not start.
static _Thread_local char last_complaint[256];

static void on_complaint(void *context, const char *format, va_list arguments) {
    (void)context;
    vsnprintf(last_complaint, sizeof last_complaint, format, arguments);
    last_complaint[strcspn(last_complaint, "\n")] = '\0';
    say(SAY_DEBUG, "HTTP: %s", last_complaint);
}

// IPv4 first, as most clients of "localhost" try it.
static const struct addrinfo *preferred(const struct addrinfo *addresses) {
    for (const struct addrinfo *each = addresses; each; each = each->ai_next)
        if (each->ai_family == AF_INET)
            return each;
    return addresses;
}

static struct MHD_Daemon *listen_at(server *s, const struct addrinfo *address, int port) {
    unsigned flags = MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC |
                     MHD_USE_ERROR_LOG | (address->ai_family == AF_INET6 ? MHD_USE_DUAL_STACK : 0);
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_SOCK_ADDR, 0, address->ai_addr},
        {MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, s->flags->serve.idle_seconds, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, 1 << 17, NULL}, // half of it reads the body
        {MHD_OPTION_END, 0, NULL},
    };
    return MHD_start_daemon(
        flags, (uint16_t)port, NULL, NULL, on_request, s, MHD_OPTION_EXTERNAL_LOGGER, on_complaint,
        NULL, MHD_OPTION_NOTIFY_COMPLETED, on_end, s, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
}

struct MHD_Daemon *http_start(server *s, pumice_error *err) {
    if (failed(err))
        return NULL;
    const server_settings *flags = &s->flags->serve;
    char port[16];
    snprintf(port, sizeof port, "%d", flags->port);
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM}, *addresses;
    int problem = getaddrinfo(flags->host, port, &wanted, &addresses);
    if (problem) {
        refuse(err, "cannot listen on %.200s: %s", flags->host, gai_strerror(problem));
        return NULL;
    }
    struct MHD_Daemon *daemon = listen_at(s, preferred(addresses), flags->port);
    freeaddrinfo(addresses);
    bool has_colons = strchr(flags->host, ':');
    if (daemon)
        say(SAY_INFO, "listening on: http://%s%s%s:%d", has_colons ? "[" : "", flags->host,
            has_colons ? "]" : "", MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_BIND_PORT)->port);
    else
        refuse(err, "cannot listen on %s: %s", flags->host, last_complaint);
    return daemon;
}

void http_stop(struct MHD_Daemon *daemon) {
    if (daemon)
        MHD_stop_daemon(daemon);
}
