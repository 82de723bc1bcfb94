#include "text.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool is_utf8(const char *text) {
    json_t *checked = json_string(text);
    bool is_valid = checked != NULL;
    json_decref(checked);
    return is_valid;
}

json_t *any_text(const char *name) {
    if (is_utf8(name))
        return json_string(name);
    file_path copy;
    snprintf(copy.text, sizeof copy.text, "%s", name);
    for (char *c = copy.text; *c; c++)
        if ((unsigned char)*c >= 0x80)
            *c = '?';
    return json_string(copy.text);
}

int count_items(const char *list) {
    int count = 1;
    for (; *list; list++)
        count += *list == ',';
    return count;
}

file_path item_at(const char *list, int index) {
    while (index-- > 0)
        list += strcspn(list, ",") + 1;
    file_path item;
    snprintf(item.text, sizeof item.text, "%.*s", (int)strcspn(list, ","), list);
    return item;
}

size_t next_word(const char **text) {
    *text += strspn(*text, " ");
    return strcspn(*text, " ");
}

// `text` has room for twice `size` and is zeroed.
static bool convert_to_utf8(char *bytes, size_t size, char *text) {
    static const struct {
        const char *mark, *name;
    } encodings[] = {
        {"\xEF\xBB\xBF", "UTF-8"},
        {"\xFF\xFE", "UTF-16LE"},
        {"\xFE\xFF", "UTF-16BE"},
        {"", "UTF-8"},
    };
    size_t i = 0, room = 2 * size;
    while (strncmp(bytes, encodings[i].mark, strlen(encodings[i].mark)) != 0)
        i++;
    bytes += strlen(encodings[i].mark);
    size -= strlen(encodings[i].mark);

    iconv_t converter = iconv_open("UTF-8", encodings[i].name);
    if (converter == (iconv_t)-1)
        return false;
    char *end = text;
    bool is_valid = iconv(converter, &bytes, &size, &end, &room) != (size_t)-1;
    iconv_close(converter);
    return is_valid && text + strlen(text) == end;
}

static void tidy_line_ends(char *text) {
    char *end = text;
    for (const char *from = text; *from; from++)
        if (from[0] != '\r' || from[1] != '\n')
            *end++ = *from;
    while (end > text && end[-1] == '\n')
        end--;
    *end = '\0';
}

char *read_text_stream(FILE *stream, const char *name, size_t limit, pumice_error *err) {
    size_t capacity = 4 * limit + 16; // a line end in UTF-16 takes four bytes
    char *bytes = must_have(calloc(capacity + 1, 1), err);
    char *text = must_have(calloc(capacity + 1, 2), err);
    if (bytes && text) {
        size_t size = fread(bytes, 1, capacity, stream);
        if (ferror(stream))
            refuse(err, "cannot read %s: %s", name, strerror(errno));
        if (size < capacity && !convert_to_utf8(bytes, size, text))
            refuse(err, "%s is not text in UTF-8; save it with that encoding", name);
        tidy_line_ends(text);
        if (size == capacity || strlen(text) > limit)
            refuse(err, "%s is longer than the limit of %zu bytes", name, limit);
    }
    free(bytes);
    if (!failed(err))
        return text;
    free(text);
    return NULL;
}

// A stream rather than a mapping, so that pipes work.
char *read_text_file(const char *path, size_t limit, pumice_error *err) {
    FILE *stream = fopen(path, "rb");
    if (!stream) {
        refuse(err, "cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    char *text = read_text_stream(stream, path, limit, err);
    fclose(stream);
    return text;
}

bool is_among(const char *word, const char *words) {
    for (size_t length; (length = next_word(&words)) > 0; words += length)
        if (strlen(word) == length && memcmp(word, words, length) == 0)
            return true;
    return false;
}
