#include "hub.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "console.h"

enum { MAX_REDIRECTS = 10, CONNECT_SECONDS = 20, STALL_SECONDS = 60, MAX_HEADER = 256 };

typedef struct {
    CURL *curl;
    const set_file *file;
    file_path url;
    char cause[CURL_ERROR_SIZE];
    pumice_error *err;
} request;

static const char *endpoint(void) {
    const char *chosen = environment_value("HF_ENDPOINT");
    return chosen ? chosen : "https://huggingface.co";
}

// libcurl keeps a bearer token from any other host, port or scheme that a redirect leads to.
static void add_token(CURL *curl, const char *value, pumice_error *err) {
    static const char space[] = " \t\r\n"; // as it comes from a file
    value += strspn(value, space);
    size_t length = strcspn(value, space);
    if (value[length + strspn(value + length, space)])
        refuse(err, "HF_TOKEN holds more than one word");
    char *token = must_have(strndup(value, length), err);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    free(token);
}

// Release with curl_easy_cleanup(r->curl).
static void request_start(request *r, const set_file *file, pumice_error *err) {
    int length = (int)strlen(endpoint());
    length -= endpoint()[length - 1] == '/';
    *r = (request){.curl = must_have(curl_easy_init(), err), .file = file, .err = err};
    r->url =
        make_path(err, "%.*s/%s/resolve/main/%s", length, endpoint(), file->repository, file->path);
    if (failed(err))
        return;
    curl_easy_setopt(r->curl, CURLOPT_URL, r->url.text);
    curl_easy_setopt(r->curl, CURLOPT_USERAGENT, "pumice/" PUMICE_VERSION);
    curl_easy_setopt(r->curl, CURLOPT_ERRORBUFFER, r->cause);
    curl_easy_setopt(r->curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(r->curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(r->curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(r->curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(r->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(r->curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(r->curl, CURLOPT_BUFFERSIZE, (long)CURL_MAX_READ_SIZE);
    if (environment_value("HF_TOKEN"))
        add_token(r->curl, environment_value("HF_TOKEN"), err);
}

static long status_of(const request *r) {
    long status = 0;
    curl_easy_getinfo(r->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static const char *cause_of(const request *r, CURLcode result) {
    return r->cause[0] ? r->cause : curl_easy_strerror(result);
}

static void explain_failure(const request *r, CURLcode result) {
    static const struct {
        long status;
        const char *advice;
    } answers[] = {
        {401, "set HF_TOKEN to a valid token that may read the repository"},
        {403, "accept the repository's licence on its page, as the owner of HF_TOKEN"},
        {404, "the file is not there; it may have been moved"},
        {429, "too many requests; wait, or set HF_TOKEN"},
    };
    const char *advice = "try again later";
    for (size_t i = 0; i < COUNT(answers); i++)
        if (answers[i].status == status_of(r))
            advice = answers[i].advice;
    if (status_of(r) >= 400)
        refuse(r->err, "the hub answered %ld for %s of %s: %s", status_of(r), r->file->path,
               r->file->repository, advice);
    else
        refuse(r->err, "cannot reach the hub for %s: %s; check the network, proxy and HF_ENDPOINT",
               name_of(r->file->path).text, cause_of(r, result));
}

// libcurl's lines have no NUL.
typedef struct {
    char text[MAX_HEADER];
} header_line;

static header_line terminated(const char *bytes, size_t size) {
    header_line line = {""};
    memcpy(line.text, bytes, size < MAX_HEADER ? size : MAX_HEADER - 1);
    return line;
}

static const char *after(const char *prefix, const header_line *line) {
    size_t length = strlen(prefix);
    return strncasecmp(line->text, prefix, length) == 0 ? line->text + length : NULL;
}

// The hub describes a large file in the redirect that leads to it. A mirror may serve it directly.
typedef struct {
    hub_facts linked, direct;
    bool may_be_in_git, is_complete;
} description;

static void read_etag(const char *value, bool may_be_in_git, char *checksum) {
    value += strspn(value, " \tW/\"");
    size_t digits = strspn(value, "0123456789abcdefABCDEF");
    if (digits != SHA256_DIGITS && !(digits == GIT_DIGITS && may_be_in_git))
        return;
    for (size_t i = 0; i < digits; i++)
        checksum[i] = (char)tolower((unsigned char)value[i]);
    checksum[digits] = '\0';
}

static size_t on_description_header(char *bytes, size_t one, size_t size, void *context) {
    description *found = context;
    header_line line = terminated(bytes, one * size);
    if (after("HTTP/", &line))
        *found = (description){.may_be_in_git = found->may_be_in_git};
    if (after("X-Linked-Etag:", &line))
        read_etag(after("X-Linked-Etag:", &line), found->may_be_in_git, found->linked.checksum);
    if (after("X-Linked-Size:", &line))
        found->linked.size = strtoull(after("X-Linked-Size:", &line), NULL, 10);
    if (after("ETag:", &line))
        read_etag(after("ETag:", &line), found->may_be_in_git, found->direct.checksum);
    if (after("Content-Length:", &line))
        found->direct.size = strtoull(after("Content-Length:", &line), NULL, 10);
    found->is_complete = found->linked.size > 0 && found->linked.checksum[0];
    return found->is_complete ? 0 : size; // 0 stops the request short of the storage host
}

hub_facts hub_describe(const set_file *file, pumice_error *err) {
    description found = {.may_be_in_git = strstr(file->path, ".json") != NULL};
    request r;
    request_start(&r, file, err);
    if (!failed(err)) {
        curl_easy_setopt(r.curl, CURLOPT_NOBODY, 1L);
        curl_easy_setopt(r.curl, CURLOPT_HEADERFUNCTION, on_description_header);
        curl_easy_setopt(r.curl, CURLOPT_HEADERDATA, &found);
        CURLcode result = curl_easy_perform(r.curl);
        if (!found.is_complete && result != CURLE_OK)
            explain_failure(&r, result);
        if (!found.is_complete && (found.direct.size == 0 || !found.direct.checksum[0]))
            refuse(err, "the hub gives no size and SHA-256 for %s; check the proxy and HF_ENDPOINT",
                   file->path);
    }
    curl_easy_cleanup(r.curl);
    return found.is_complete ? found.linked : found.direct;
}

typedef struct {
    request request;
    int descriptor;
    uint64_t size, have;  // of the whole file
    uint64_t range_start; // where the server says that its answer begins
    uint64_t received;    // in this answer
    double started, shown;
} transfer;

static size_t on_transfer_header(char *bytes, size_t one, size_t size, void *context) {
    transfer *t = context;
    header_line line = terminated(bytes, one * size);
    if (after("HTTP/", &line))
        t->range_start = 0;
    if (after("Content-Range: bytes ", &line))
        t->range_start = strtoull(after("Content-Range: bytes ", &line), NULL, 10);
    return size;
}

static void show_transfer(transfer *t) {
    double now = seconds_now(), rate = (double)t->received / (now - t->started);
    if (t->have < t->size && now - t->shown < (isatty(STDOUT_FILENO) ? 0.1 : 2))
        return;
    t->shown = now;
    char status[80];
    snprintf(status, sizeof status, "%.2f GB - %.1fMB/s", in_gigabytes(t->have), rate / 1e6);
    show_progress((double)t->have / (double)t->size, status, (double)(t->size - t->have) / rate);
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context) {
    transfer *t = context;
    pumice_error *err = t->request.err;
    const char *name = t->request.file->path;
    size *= one;
    if (t->received == 0) {
        // A server that ignores the range starts again from 0.
        if (t->range_start > t->have)
            refuse(err, "the server sent another part of %s than was asked for", name);
        t->have = t->range_start;
    }
    if (t->have + size > t->size)
        refuse(err, "the server sent more of %s than the %" PRIu64 " bytes that it announced", name,
               t->size);
    for (size_t done = 0; done < size && !failed(err);) {
        ssize_t written = pwrite(t->descriptor, bytes + done, size - done, (off_t)(t->have + done));
        if (written < 0)
            refuse(err, "cannot write %s: %s", name_of(name).text, strerror(errno));
        done += (size_t)written;
    }
    if (failed(err))
        return 0;
    t->have += size;
    t->received += size;
    show_transfer(t);
    return size;
}

static CURLcode fetch_rest(transfer *t) {
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", t->have);
    curl_easy_setopt(t->request.curl, CURLOPT_RANGE, t->have ? range : NULL);
    t->received = 0;
    t->started = t->shown = seconds_now();
    return curl_easy_perform(t->request.curl);
}

void hub_fetch(const set_file *file, uint64_t size, int descriptor, pumice_error *err) {
    transfer t = {.descriptor = descriptor, .size = size};
    t.have = (uint64_t)lseek(descriptor, 0, SEEK_END);
    request_start(&t.request, file, err);
    if (!failed(err)) {
        curl_easy_setopt(t.request.curl, CURLOPT_HEADERFUNCTION, on_transfer_header);
        curl_easy_setopt(t.request.curl, CURLOPT_HEADERDATA, &t);
        curl_easy_setopt(t.request.curl, CURLOPT_WRITEFUNCTION, on_body);
        curl_easy_setopt(t.request.curl, CURLOPT_WRITEDATA, &t);
    }
    // A broken connection is taken up again for as long as each try gets further.
    while (!failed(err) && t.have < size) {
        uint64_t before = t.have;
        CURLcode result = fetch_rest(&t);
        if (failed(err) || t.have == size)
            break;
        if (t.have > before)
            say(SAY_INFO, "the connection broke; resuming");
        else if (status_of(&t.request) >= 400)
            explain_failure(&t.request, result);
        else
            refuse(err, "the download of %s broke off: %s; the same command resumes it",
                   name_of(file->path).text,
                   result == CURLE_OK ? "the answer was short" : cause_of(&t.request, result));
    }
    curl_easy_cleanup(t.request.curl);
}
