#include "guards.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "console.h"
#include "sockets.h"
#include "text.h"
#include "transfer.h"

struct guards {
    byte_list keys; // each ends with a zero; empty if none is needed
    bool is_on_loopback;
    char machine[256]; // its name
};

static bool is_loopback(const char *name) {
    uint8_t address[16];
    if (inet_pton(AF_INET, name, address) == 1)
        return address[0] == 127;
    if (inet_pton(AF_INET6, name, address) == 1)
        return memcmp(address, (uint8_t[16]){[15] = 1}, sizeof address) == 0;
    return strcasecmp(name, "localhost") == 0;
}

static bool is_address(const char *name) {
    uint8_t address[16];
    return inet_pton(AF_INET, name, address) == 1 || inet_pton(AF_INET6, name, address) == 1;
}

// An empty key is a script's unset variable, which must not leave the server open.
static void add_keys(struct guards *g, const char *keys, bool is_file, pumice_error *err) {
    static const char blanks[] = " \t\r\n";
    size_t before = g->keys.size;
    for (const char *key = keys, *next; key && *(key += strspn(key, blanks)); key = next) {
        size_t length = strcspn(key, is_file ? "\n" : ",\n");
        next = key + length + (key[length] != '\0');
        while (length > 0 && strchr(blanks, key[length - 1]))
            length--;
        if (length > 0 && !(is_file && *key == '#'))
            bytes_print(&g->keys, "%.*s%c", (int)length, key, '\0');
    }
    if (g->keys.has_failed)
        refuse(err, "out of memory");
    if (keys && g->keys.size == before)
        refuse(err, "%s gives no key", is_file ? "--api-key-file" : "--api-key");
}

void guards_create(server *s, pumice_error *err) {
    const server_settings *flags = &s->flags->serve;
    struct guards *g = s->guards = must_have(calloc(1, sizeof *g), err);
    if (!g)
        return;
    char *listed = flags->key_file ? read_text_file(flags->key_file, 1 << 16, err) : NULL;
    add_keys(g, flags->keys ? flags->keys : environment_value("LLAMA_API_KEY"), false, err);
    add_keys(g, listed, true, err);
    free(listed);
    g->is_on_loopback = is_loopback(flags->host);
    gethostname(g->machine, sizeof g->machine - 1);
    if (!g->is_on_loopback && !g->keys.size && !failed(err))
        say(SAY_WARNING, "anyone who reaches %s may use the server; --api-key asks for a key",
            flags->host);
}

void guards_free(server *s) {
    if (s->guards)
        free(s->guards->keys.bytes);
    free(s->guards);
}

static bool is_listed(const char *text, const char *list) {
    for (int i = 0; list && i < count_items(list); i++) {
        file_path entry = item_at(list, i);
        const char *start = entry.text + strspn(entry.text, " ");
        size_t length = strcspn(start, " ");
        length -= length > 0 && start[length - 1] == '/'; // as an address bar shows an origin
        if (strcmp(start, "*") == 0 ||
            (strlen(text) == length && strncasecmp(text, start, length) == 0))
            return true;
    }
    return false;
}

// Any port will do, as a tunnel or a container changes it.
static bool is_own_host(const server *s, const char *host) {
    bool has_brackets = *host == '[';
    host += has_brackets;
    size_t length = strcspn(host, has_brackets ? "]" : ":");
    const char *port = host + length + (has_brackets && host[length]);
    char name[256];
    if (length >= sizeof name ||
        (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")])))
        return false;
    snprintf(name, sizeof name, "%.*s", (int)length, host);
    const struct guards *g = s->guards;
    return is_loopback(name) || is_listed(name, s->flags->serve.allowed_hosts) ||
           (!g->is_on_loopback && (is_address(name) || strcasecmp(name, g->machine) == 0 ||
                                   strcasecmp(name, s->flags->serve.host) == 0));
}

static bool is_own_origin(const char *origin, const char *host) {
    const char *site = strncmp(origin, "http://", 7) == 0    ? origin + 7
                       : strncmp(origin, "https://", 8) == 0 ? origin + 8 // behind a proxy
                                                             : NULL;
    return site && host && strcasecmp(site, host) == 0;
}

// The time that it takes does not tell how much of a guess is right.
static bool is_key(const struct guards *g, const char *guess) {
    size_t guessed = guess ? strlen(guess) : 0;
    bool is_known = false;
    for (size_t at = 0, length; guessed && at < g->keys.size; at += length + 1) {
        const char *key = g->keys.bytes + at;
        length = strlen(key);
        volatile size_t difference = length ^ guessed;
        for (size_t i = 0; i < guessed; i++)
            difference |= (uint8_t)(guess[i] ^ key[i % length]);
        is_known |= difference == 0;
    }
    return is_known;
}

// A1111's clients have only a user and a password to give, which is then the key.
static bool brings_key(const exchange *x) {
    const struct guards *g = x->server->guards;
    const char *given = request_header(x, "Authorization");
    if (given && strncasecmp(given, "Bearer ", 7) == 0 &&
        is_key(g, given + 7 + strspn(given + 7, " ")))
        return true;
    char *password = NULL;
    MHD_free(MHD_basic_auth_get_username_password(transfer_of(x)->connection, &password));
    bool is_right = is_key(g, password) || is_key(g, request_header(x, "X-Api-Key"));
    MHD_free(password);
    return is_right;
}

void check_guards(exchange *x) {
    const server *s = x->server;
    const char *host = request_header(x, "Host"), *origin = request_header(x, "Origin");
    bool is_foreign = origin && !is_own_origin(origin, host);
    if (is_foreign && is_listed(origin, s->flags->serve.allowed_origins))
        transfer_of(x)->origin = origin;

    exchange verdict = {0};
    if (host && !is_own_host(s, host))
        refuse_as(&verdict, 403, NULL,
                  "the Host %.100s is not this server's; --allow-host adds a name", host);
    if (is_foreign && !transfer_of(x)->origin)
        refuse_as(&verdict, 403, NULL,
                  "the Origin %.100s may not use this server; --allow-origin lets it", origin);
    if (s->guards->keys.size && !(x->route && x->route->needs_no_key) && !brings_key(x))
        refuse_as(&verdict, 401, NULL, "the API key is missing or wrong");
    if (failed(&verdict.err)) {
        x->err = verdict.err;
        x->status = verdict.status;
    }
}
