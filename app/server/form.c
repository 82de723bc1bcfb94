#include "form.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "fields.h"

typedef struct {
    char text[sizeof((upload *)0)->name]; // a boundary has at most 70 letters
} parameter;

typedef struct {
    parameter name, file_name;
    bool is_file;
} part_header;

static const char BLANKS[] = " \t";

static const char *find(const char *start, const char *end, const char *text) {
    size_t length = strlen(text);
    for (; (start = memchr(start, *text, (size_t)(end - start))); start++)
        if ((size_t)(end - start) >= length && memcmp(start, text, length) == 0)
            return start;
    return NULL;
}

static bool begins_with(const char *text, const char *start) {
    return strncasecmp(text, start, strlen(start)) == 0;
}

// Clients differ on whether a backslash escapes, so a quote closes only where a value can end.
static size_t quoted_length(const char *text) {
    const char *end = text;
    for (; *(end += strcspn(end, "\"")); end++) {
        char next = end[1 + strspn(end + 1, BLANKS)];
        if (!next || next == ';')
            break;
    }
    return (size_t)(end - text);
}

// `key` ends with its equals sign. Returns whether the header has it.
static bool find_parameter(const char *header, const char *key, parameter *value) {
    while ((header = strchr(header, ';'))) {
        header += 1 + strspn(header + 1, BLANKS);
        bool is_wanted = begins_with(header, key);
        header += strcspn(header, "=;");
        header += *header == '=';
        bool is_quoted = *header == '"';
        header += is_quoted;
        size_t length = is_quoted ? quoted_length(header) : strcspn(header, "; \t");
        if (is_wanted) {
            snprintf(value->text, sizeof value->text, "%.*s", (int)length, header);
            return true;
        }
        header += length;
    }
    return false;
}

// Returns where the content starts; NULL if the empty line before it is missing.
static const char *read_headers(const char *at, const char *end, part_header *header) {
    enum { MAX_LINES = 16, MAX_LINE_BYTES = 2048 };
    for (int i = 0; i < MAX_LINES; i++) {
        const char *line_end = find(at, end, "\r\n");
        if (!line_end || line_end == at)
            return line_end ? line_end + 2 : NULL;
        char line[MAX_LINE_BYTES];
        snprintf(line, sizeof line, "%.*s", (int)(line_end - at), at);
        if (begins_with(line, "Content-Disposition:")) {
            find_parameter(line, "name=", &header->name);
            header->is_file |= find_parameter(line, "filename=", &header->file_name) ||
                               find_parameter(line, "filename*=", &header->file_name);
        }
        header->is_file |= begins_with(line, "Content-Type:") && strstr(line, "image/");
        at = line_end + 2;
    }
    return NULL;
}

static void keep_part(exchange *x, const part_header *header, const char *bytes, size_t size) {
    const char *name = header->name.text;
    if (header->is_file && !size && !*header->file_name.text) // a browser's, with no file chosen
        return;
    if (header->is_file) {
        upload *file = &x->uploads[x->upload_count++];
        *file = (upload){.bytes = bytes, .size = size};
        memcpy(file->name, name, sizeof file->name);
    } else if (memchr(bytes, 0, size) ||
               json_object_set_new(x->body, name, json_stringn(bytes, size)) != 0) {
        refuse_field(member(body_of(x), name), "is not text in UTF-8, and has no file name");
    }
}

// `at` follows the first delimiter. Returns whether the last one was reached.
static bool read_parts(exchange *x, const char *at, const char *end, const char *delimiter) {
    for (int count = 0; !failed(&x->err) && (end - at < 2 || memcmp(at, "--", 2) != 0); count++) {
        const char *line_end = find(at, end, "\r\n");
        const char *next = line_end ? find(line_end + 2, end, delimiter) : NULL;
        part_header header = {0};
        const char *content = next ? read_headers(line_end + 2, next + 2, &header) : NULL;
        if (!content || !*header.name.text)
            return false;
        if (count == MAX_FORM_PARTS)
            refuse(&x->err, "the form has more than %d parts", MAX_FORM_PARTS);
        else
            keep_part(x, &header, content, content < next ? (size_t)(next - content) : 0);
        at = next + strlen(delimiter);
    }
    return true;
}

void read_form(exchange *x, const char *content_type, const char *bytes, size_t size) {
    x->body = must_have(json_object(), &x->err);
    x->uploads = must_have(calloc(MAX_FORM_PARTS, sizeof *x->uploads), &x->err);
    parameter boundary = {""};
    find_parameter(content_type, "boundary=", &boundary);
    char delimiter[4 + sizeof boundary.text];
    snprintf(delimiter, sizeof delimiter, "\r\n--%s", boundary.text);
    const char *opening = delimiter + 2, *end = bytes + size;
    const char *first = *boundary.text ? find(bytes, end, opening) : NULL;
    if (!first || !read_parts(x, first + strlen(opening), end, delimiter))
        refuse(&x->err, "the body is not a whole multipart form with the boundary of Content-Type");
}
