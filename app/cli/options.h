// The one table of options. It feeds the command line, --help, the reference page, a picture's
// metadata and the fields of the server's requests.
#pragma once

#include "common.h"

// The commands, as bits.
enum {
    FOR_IMAGE = 1,
    FOR_BENCH = 2,
    FOR_DEVICES = 4,
    FOR_INSPECT = 8,
    FOR_PULL = 16,
    FOR_DOCTOR = 32,
    FOR_LANGUAGE_BENCH = 64,
    FOR_CHAT = 128,
    FOR_PERPLEXITY = 256,
    FOR_CONVERT = 512,
    // A server takes the flags of both of these. Its own bit says whose -b, -n or -s it reads.
    FOR_SD_SERVER = 1024,
    FOR_LLAMA_SERVER = 2048,
    FOR_SERVER = FOR_SD_SERVER | FOR_LLAMA_SERVER,
    FOR_LANGUAGE = FOR_LANGUAGE_BENCH | FOR_CHAT | FOR_PERPLEXITY,
    FOR_ALL = 4095,
};

typedef struct {
    float values[PUMICE_MAX_STEPS + 1];
    int count;
} sigma_list;

enum { USUAL_BATCH = 2048, MOST_TOKENS = 1 << 24, MAX_TEST_REPEATS = 1000, MAX_TEXTS = 64 };
enum { NOT_GIVEN = INT_MIN };

typedef struct {
    int values[256];
    int count;
} number_list;

// Messages call the list `name`.
void add_number(number_list *list, int value, const char *name, pumice_error *err);

// Of the benchmark of language models. A list is empty, or NULL, until it is given.
typedef struct {
    number_list prompts, generations, pairs, depths, contexts, batches, micro_batches;
    number_list device_layers, host_expert_layers, threads;
    const char *key_types, *value_types, *attentions;
    int repeats, delay;
    bool skips_warm_up, shows_progress;
    const char *format, *compared;
} test_lists;

typedef struct {
    const char *items[MAX_TEXTS];
    int count;
} text_list;

typedef struct {
    const char *prompt, *system, *system_file, *tools_file, *template_file, *template_arguments;
    const char *reasoning, *reasoning_effort, *color, *schema, *schema_file;
    pumice_sampling sampling; // NAN or NOT_GIVEN leaves a value to the model
    int64_t seed;
    int most_tokens;
    text_list stops, biases;
    bool is_single_turn, is_raw, ignores_end, keeps_backslashes, reads_many_lines;
    bool hides_prompt, hides_timings;
} chat_settings;

typedef struct {
    text_list models;
    const char *folder, *aliases;
    const char *host, *keys, *key_file, *allowed_origins, *allowed_hosts, *page_file;
    int port; // negative until it is given
    int queue_length, idle_seconds;
    int parallel_chats; // 0 or less leaves it to the server
    bool hides_page;
} server_settings;

// Everything that options set. Text points into the arguments or into `owned`.
typedef struct {
    const char *operand; // of `inspect`, `pull`, `serve` or --compare; first: no option sets it
    const char *model;
    pumice_model_options files;
    pumice_image_request request; // its size is 0 until given
    sigma_list sigmas;
    text_list references;
    const char *start_file, *mask_file, *reference_arguments;
    const char *lora_folder, *preview, *preview_path, *mode;
    const char *repeated_file, *described_file, *metadata_format;
    pumice_bench_options bench;
    test_lists tests;
    pumice_language_options language; // without its path, devices and cache type
    chat_settings chat;
    server_settings serve;
    int batch, chunks;
    const char *key_type, *value_type, *text_file;
    bool keeps_experts_on_cpu;
    const char *device_names; // as llama.cpp has them
    bool wants_profile;
    const char *output; // NULL for the command's usual name
    int output_begin_index;
    bool omits_metadata;
    // It may have both -dev and --backend. Its LoRAs must be there, inside a folder that may be
    // NULL.
    bool is_server;
    bool is_encoder_on_cpu, is_vae_on_cpu, is_control_net_on_cpu, offloads_to_cpu;
    bool fits_by_itself;
    bool decodes_in_tiles;
    const char *tile_size, *relative_tile_size;
    bool is_dry_run, wants_json;
    bool may_download, is_offline;
    bool is_verbose, has_color;
    const char *log_level;
    bool wants_help, wants_reference, wants_manual, wants_version, wants_device_names;
    char idle_flags[2048];                 // those given that change nothing, for the log
    size_t given_fields[256], given_count; // those that flags have set
    struct owned_text *owned;
} settings;

typedef enum {
    KIND_SWITCH,    // bool; takes no value
    KIND_CLEAR,     // a switch that sets its bool to false
    KIND_MODE,      // const char *; a value may follow, and is "on" if none does
    KIND_ON_OFF,    // a switch that "on" or "off" may follow
    KIND_TEXT,      // const char *
    KIND_PATH,      // const char *; an empty one is the same as none
    KIND_TEXT_FILE, // const char *, from the file that the value names
    KIND_LIST,      // const char *; repeats are joined with commas
    KIND_TEXTS,     // text_list; repeats add up
    KIND_PATHS,     // the same, of files
    KIND_LAYERS,    // int; "auto" and "all" are -1
    KIND_INTEGER,   // int
    KIND_SEED,      // int64_t
    KIND_REAL,      // float
    KIND_SIGMAS,    // sigma_list
    KIND_SIDES,     // const char *; one number, or two with an x between them
    KIND_RANGES,    // number_list, from 1,2 or 1-8, 1-8+2 or 1-8*2; repeats add up
    KIND_PAIR,      // number_list, from two numbers; repeats add up
} option_kind;

typedef enum {
    EFFECT_STORED,  // in `field`
    EFFECT_IDLE,    // checked, stored if it has a field, and logged as changing nothing
    EFFECT_UNBUILT, // refused unless its value is empty or `neutral`
} option_effect;

typedef struct {
    const char *flags; // separated by spaces; those of a stored option are synonyms
    const char *value; // its name in the help; NULL for a switch
    const char *help;  // for an unbuilt option, the feature that it asks for
    option_kind kind;
    option_effect effect;
    size_t field;                       // offset in settings; 0 for none
    int lowest, highest;                // of an integer, or of a real unless both are 0
    const char *(*names)(size_t index); // the values that the library knows, for the help
    const char *choices;                // the only values allowed, separated by spaces
    const char *neutral; // a number, or words separated by spaces, that ask for nothing
    const char *key;     // under which a picture's metadata records the value, if it does
    // The fields of a server's request that set it, in stable-diffusion.cpp's JSON and in that of
    // A1111 and OpenAI. Spaces separate synonyms, dots lead into objects, and ! inverts a switch.
    const char *native, *flat;
    unsigned except; // the commands of its group that do not take it
} option_row;

typedef struct {
    const char *title;
    unsigned commands;
    const option_row *rows; // ends with a row without flags
} option_group;

extern const option_group option_groups[]; // ends with a group without a title

// for (option_walk w = {.commands = FOR_IMAGE}; next_option(&w);) visits each w.row.
typedef struct {
    unsigned commands;
    const option_group *group;
    const option_row *row;
} option_walk;

bool next_option(option_walk *walk);

void settings_init(settings *chosen);
void settings_free(settings *chosen);

// A copy that lives as long as the settings.
const char *settings_keep(settings *chosen, const char *text, pumice_error *err);

// Checks `value` (NULL for a switch) and applies it. Messages call the option `flag`.
void option_apply(const option_row *row, const char *flag, const char *value, settings *chosen,
                  pumice_error *err);

bool is_given(const settings *chosen, const option_row *row); // or any row for its field

// Joins the shorthands and the lists that they stand for into what the library reads.
void settings_place_modules(settings *chosen, pumice_error *err);

// The area of the tiles that are asked for in a picture of this size; 0 without --vae-tiling.
int64_t settings_decode_pixels(const settings *chosen, int width, int height);

// `arguments[0]` is the program's or the command's name.
void parse_arguments(unsigned command, int count, char **arguments, settings *chosen,
                     pumice_error *err);

void print_options(unsigned bits);
void print_option_reference(void); // in Markdown
