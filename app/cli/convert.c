#include <sys/stat.h>

#include "commands.h"
#include "console.h"

// Ctrl-C ends the program as it does anywhere, which removes the unfinished file.
void convert_command(settings *chosen, pumice_error *err) {
    pumice_model_options files = chosen->files;
    files.checkpoint = chosen->model;
    const char *path = chosen->output ? chosen->output : "output.gguf";
    pumice_convert(&files, path, NULL, NULL, err);
    struct stat status;
    if (!failed(err) && stat(path, &status) == 0)
        say(SAY_INFO, "wrote %s, %.1f MB", path, (double)status.st_size / 1e6);
}
