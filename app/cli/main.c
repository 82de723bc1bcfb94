#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"
#include "commands.h"
#include "completion.h"
#include "console.h"
#include "platform.h"
#include "text.h"

static const command commands[] = {
    {"image", "[FLAGS]", "Draw pictures; a line that starts with a flag means this", FOR_IMAGE,
     image_command},
    {"chat", "[FLAGS]", "Talk with a language model, or get one reply", FOR_CHAT, chat_command},
    {"serve", "[FLAGS]", "Serve pictures and chats over HTTP, with a web page", FOR_SD_SERVER,
     serve_command},
    {"perplexity", "[FLAGS]", "Measure how well a language model predicts a text", FOR_PERPLEXITY,
     perplexity_command},
    {"pull", "[NAME]", "Download a set of model files; without a name, list the sets", FOR_PULL,
     pull_command},
    {"convert", "[FLAGS]", "Write an image model's files as one GGUF, in another type", FOR_CONVERT,
     convert_command},
    {"inspect", "FILE", "Say what a model file or folder holds", FOR_INSPECT, inspect_command},
    {"devices", "", "List the devices", FOR_DEVICES, devices_command},
    {"doctor", "[FLAGS]", "Check the devices, and print a report to send with a bug", FOR_DOCTOR,
     doctor_command},
    {"bench", "[FLAGS]", "Time a language model's file, or an image model", FOR_BENCH,
     bench_command},
};

static const command language_bench = {"bench", "-m FILE [FLAGS]",
                                       "Time a language model, as llama-bench does",
                                       FOR_LANGUAGE_BENCH, language_bench_command};

static const command language_server = {"serve", "[FLAGS]", "Serve models, as llama-server does",
                                        FOR_LLAMA_SERVER, serve_command};

static const command *find_command(const char *name, pumice_error *err) {
    for (size_t i = 0; i < COUNT(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    refuse(err, "unknown command '%.80s'; pumice --help lists the commands", name);
    return NULL;
}

static void print_overview(void) {
    printf("pumice " PUMICE_VERSION " draws pictures and runs language models.\n\n"
           "  pumice image --model sample -p \"a fox at night\"\n"
           "  pumice image --model klein-4b -W 1024 -H 1024 -p \"a lovely cat\" -o cat.png\n"
           "  pumice chat -m qwen3-4b\n\n"
           "Commands, each with its own --help:\n");
    for (size_t i = 0; i < COUNT(commands); i++)
        printf("  %-12s%-10s%s\n", commands[i].name, commands[i].operands, commands[i].summary);
    putchar('\n');
}

static void print_help(const command *topic) {
    printf("Usage: pumice %s %s\n%s.\n", topic->name, topic->operands, topic->summary);
    print_options(flags_of(topic));
}

// `words` are those typed after the program's name.
static void complete(int count, char **words) {
    int skipped = words[0][0] != '-';
    const command *named = find_command(skipped ? words[0] : "image", &(pumice_error){0});
    if (count == skipped)
        for (size_t i = 0; i < COUNT(commands); i++)
            offer_word(words[0], commands[i].name, commands[i].summary);
    else if (named)
        complete_arguments(named, count - skipped, words + skipped);
}

static say_level level_of(const settings *chosen) {
    static const struct {
        const char *name;
        say_level level;
    } levels[] = {{"info", SAY_INFO}, {"warn", SAY_WARNING}, {"error", SAY_ERROR}};
    for (size_t i = 0; !chosen->is_verbose && i < COUNT(levels); i++)
        if (strcmp(chosen->log_level, levels[i].name) == 0)
            return levels[i].level;
    return SAY_DEBUG;
}

// Under another program's name, all arguments are flags of the command that stands in for it.
static const command *command_of_program(const char *path, settings *chosen, pumice_error *err) {
    file_path name = name_of(path);
    if (is_among(name.text, "sd-cli sd-cli.exe"))
        return find_command("image", err);
    if (is_among(name.text, "llama-bench llama-bench.exe"))
        return &language_bench;
    if (is_among(name.text, "llama-server llama-server.exe"))
        return &language_server;
    if (!is_among(name.text, "sd-server sd-server.exe"))
        return NULL;
    chosen->serve.port = 1234;
    return find_command("serve", err);
}

static const command *command_of_line(int count, char **arguments, pumice_error *err) {
    if (count < 2) {
        print_overview();
        refuse(err, "no command was given");
        return NULL;
    }
    const command *named = find_command(arguments[1][0] != '-' ? arguments[1] : "image", err);
    if (named && named->bit == FOR_BENCH && names_language_bench(count, arguments))
        return &language_bench;
    if (named && named->bit == FOR_SD_SERVER && names_only_language_models(count, arguments))
        return &language_server;
    return named;
}

static void run(int count, char **arguments, settings *chosen, pumice_error *err) {
    if (count > 2 && strcmp(arguments[1], "--complete") == 0) {
        complete(count - 2, arguments + 2);
        return;
    }
    const command *stand_in = count > 0 ? command_of_program(arguments[0], chosen, err) : NULL;
    const command *named = stand_in ? stand_in : command_of_line(count, arguments, err);
    if (!named)
        return;
    int words = !stand_in && arguments[1][0] != '-'; // that name the command
    parse_arguments(named->bit, count - words, arguments + words, chosen, err);
    console_start(level_of(chosen), chosen->has_color,
                  chosen->wants_json || named->bit & FOR_LANGUAGE);
    if (failed(err))
        return;
    if (chosen->idle_flags[0])
        say(SAY_INFO, "accepted without effect:%s", chosen->idle_flags);

    static file_path kernels;
    kernels = cache_folder("kernels");
    chosen->files.devices.cache_folder = *kernels.text ? kernels.text : NULL;

    if (chosen->wants_help && !words && !stand_in)
        print_overview();
    if (chosen->wants_help)
        print_help(named);
    else if (chosen->wants_reference)
        print_option_reference();
    else if (chosen->wants_manual)
        print_manual(commands, COUNT(commands));
    else if (chosen->wants_version)
        puts("pumice " PUMICE_VERSION);
    else if (chosen->wants_device_names)
        print_device_names();
    else
        named->run(chosen, err);
}

int main(int count, char **arguments) {
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    platform_start();

    pumice_error err = {0};
    settings chosen;
    settings_init(&chosen);
    run(count, arguments, &chosen, &err);
    settings_free(&chosen);
    if (fflush(stdout) != 0)
        refuse(&err, "cannot write to standard output: %s", strerror(errno));
    if (failed(&err))
        say(SAY_ERROR, "%s", err.message);
    return failed(&err) ? EXIT_FAILURE : EXIT_SUCCESS;
}
