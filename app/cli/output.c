#include "output.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform.h"
#include "signals.h"

// The end of `name` if it has none that names a format.
static const char *find_extension(const char *name) {
    static const char *const extensions[] = {".png", ".jpg", ".jpeg", ".jpe", ".webp"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT(extensions); i++)
        if (strcasecmp(dot, extensions[i]) == 0)
            return dot;
    return name + strlen(name);
}

// Replaces %d, %03d and %%. The pattern is the user's, so it never reaches printf as a format.
static bool fill_pattern(const char *pattern, int number, file_path *path, pumice_error *err) {
    bool has_number = false;
    path->text[0] = '\0';
    for (const char *c = pattern; *c && !failed(err); c++) {
        size_t digits = strspn(c + 1, "0123456789");
        if (*c == '%' && digits <= 3 && c[1 + digits] == 'd') {
            int width = digits ? (int)strtol(c + 1, NULL, 10) : 0;
            *path = c[1] == '0' ? make_path(err, "%s%0*d", path->text, width, number)
                                : make_path(err, "%s%*d", path->text, width, number);
            has_number = true;
            c += 1 + digits;
        } else {
            *path = make_path(err, "%s%c", path->text, *c);
            c += c[0] == '%' && c[1] == '%';
        }
    }
    return has_number;
}

file_path output_path(const settings *chosen, int index, pumice_error *err) {
    const char *extension = find_extension(chosen->output);
    file_path stem = make_path(err, "%.*s", (int)(extension - chosen->output), chosen->output);
    extension = *extension ? extension : ".png";
    int number = chosen->output_begin_index + index;

    file_path filled;
    if (fill_pattern(stem.text, number, &filled, err))
        return make_path(err, "%s%s", filled.text, extension);
    if (chosen->request.batch_count > 1)
        return make_path(err, "%s_%d%s", stem.text, number, extension);
    return make_path(err, "%s%s", stem.text, extension);
}

static void check_replaceable(const char *path, pumice_error *err) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode))
        refuse(err, "cannot write %s: it is not a regular file", path);
    else if (exists ? access(path, W_OK) != 0 : errno != ENOENT)
        refuse(err, "cannot write %s: %s", path, strerror(errno));
}

// Permissions do not tell of read-only mounts, quotas or a full disk; writing does.
static void try_writing_beside(const char *path, pumice_error *err) {
    file_path probe = make_path(err, "%s/.pumice-XXXXXX", folder_of(path).text);
    if (failed(err))
        return;
    hold_signals();
    int descriptor = mkstemp(probe.text);
    if (descriptor < 0 || write(descriptor, "", 1) != 1)
        refuse(err, "cannot write %s: %s", path, strerror(errno));
    if (descriptor >= 0) {
        close(descriptor);
        unlink(probe.text);
    }
    release_signals();
}

void output_prepare(const settings *chosen, pumice_error *err) {
    size_t length = strlen(chosen->output);
    if (length == 0 || strchr(PATH_SEPARATORS, chosen->output[length - 1]))
        refuse(err, "--output needs a file's name, not '%s'", chosen->output);
    for (int i = 0; i < chosen->request.batch_count && !failed(err); i++) {
        file_path path = output_path(chosen, i, err);
        make_folders(folder_of(path.text).text, err);
        check_replaceable(path.text, err);
        try_writing_beside(path.text, err);
    }
}
