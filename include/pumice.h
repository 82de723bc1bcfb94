// pumice: draw pictures and run language models on the device at hand.
//
//     pumice_error err = {0};
//     pumice_model_options files = {.diffusion_model = "z_image_turbo_bf16.safetensors",
//                                   .text_encoder = "qwen_3_4b.safetensors",
//                                   .vae = "ae.safetensors"};
//     pumice_image_model *model = pumice_image_model_open(&files, &err);
//     pumice_image_request request = pumice_image_defaults();
//     request.prompt = "a lovely cat";
//     pumice_picture *pictures = pumice_draw(model, &request, &err);
//     pumice_picture_save(pictures, "cat.png", NULL, &err);
//     pumice_pictures_free(pictures, request.batch_count);
//     pumice_image_model_close(model);
//     if (err.status != PUMICE_OK)
//         fprintf(stderr, "%s\n", err.message);
//
// The first error sticks: a function that takes a pumice_error does nothing once it is set, so a
// caller checks once, at the end. Every function that frees accepts NULL. The library never
// prints, exits or aborts. Text is UTF-8. An object belongs to one thread at a time.
//
// Start each struct from zero or from its function of defaults. Later releases take new fields out
// of `reserved`, where zero means what it does today, or add them to the end of a struct that the
// library hands out by pointer. So a program keeps working without being built again.
#ifndef PUMICE_H
#define PUMICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PUMICE_VERSION "0.1.0"

// Errors and log

typedef enum { PUMICE_OK, PUMICE_FAILED, PUMICE_OUT_OF_MEMORY, PUMICE_CANCELLED } pumice_status;

typedef struct {
    pumice_status status;
    char message[1024]; // one line that names the cause
} pumice_error;

typedef enum {
    PUMICE_LOG_DEBUG,
    PUMICE_LOG_INFO,
    PUMICE_LOG_WARNING,
} pumice_log_level;

typedef void pumice_log_function(pumice_log_level level, const char *line, void *context);

// Process-wide; call it before anything else. Without a function the log is dropped.
void pumice_set_log(pumice_log_function *function, void *context);

// Asked several times a second while a device works. Returning true fails the call with
// PUMICE_CANCELLED.
typedef bool pumice_stop_function(void *context);

// For a process that is about to end, as on Ctrl-C: removes the files that are being written, and
// makes any call wait for ever that would start or finish one. Any thread may call it, but not a
// signal handler.
void pumice_abandon_files(void);

// Devices

typedef struct {
    char name[16];         // "cpu", "vulkan0"
    char description[256]; // the maker's name for it
    const char *kind;      // "discrete GPU", "integrated GPU", "software GPU" or "CPU"
    const char *tier;      // its fastest kernels: "matrix2", "matrix", "dot", "plain", "avx2", ...
    uint64_t memory;       // bytes
    bool is_default;       // the one that is picked when none is named
    uint64_t reserved[4];
} pumice_device_info;

// Fills at most `capacity` entries and returns how many it filled.
size_t pumice_list_devices(pumice_device_info *devices, size_t capacity);

// Models that are opened on one engine stay loaded between calls, and share their devices' memory:
// when one needs room, what was used least recently gives way, and loads again when it is next
// used. Conversations keep their caches through that. An engine also remembers the encodings of
// recent prompts. It changes no result.
//
// An engine and its models count as one object, and so belong to one thread at a time. A progress
// function may use the engine's other models.
typedef struct pumice_engine pumice_engine;

pumice_engine *pumice_engine_create(pumice_error *err);
void pumice_engine_free(pumice_engine *engine); // after its models

// What one network holds on one device.
typedef struct {
    const char *path; // of its file; it lasts until the model is closed
    const char *role; // "diffusion model", "text encoder", "VAE" or "language model"
    char device[16];
    uint64_t bytes;
    bool is_ready; // to run; otherwise these are weights that it has left behind for later
    uint64_t reserved[3];
} pumice_holding;

// Fills at most `capacity` entries, the one used last first, and returns how many it filled.
size_t pumice_engine_holdings(const pumice_engine *engine, pumice_holding *holdings,
                              size_t capacity);

// Has all give way that is not in use.
void pumice_engine_unload(pumice_engine *engine);

typedef struct {
    // DEVICE or MODULE=DEVICE, comma-separated, as in "vulkan0,te=cpu". Modules are diffusion, te
    // and vae. "vulkan0&vulkan1" splits a module by layers. NULL picks the best device for all.
    const char *backend;
    const char *tier; // the highest tier to use; NULL for the device's best
    const char *mask; // features to leave unused, comma-separated, as in "bf16"; may be NULL
    // "exact" multiplies in 16 bits or more, and "fast" in 8 bits in the large layers. "auto" or
    // NULL is fast for the diffusion model's layers that are stored in 8 bits or fewer, and exact
    // for the rest.
    const char *precision;
    // Where compiled kernels and their timings are kept between runs; it may be deleted at any
    // time. With NULL nothing is kept, and kernels are not timed.
    const char *cache_folder;
    int threads; // for the CPU; 0 or less means one per physical core

    // Where weights wait that are not on their device, as a list like `backend`: "cpu", "disk", or
    // the module's own device, which forbids streaming. NULL takes RAM if there is room, else disk.
    const char *params_backend;
    // GIB or DEVICE=GIB, comma-separated: the most that the process holds on a GPU. A negative
    // number leaves that much free instead. NULL or 0 takes what is free, less 512 MiB.
    const char *max_vram;
    // Refuse what does not fit whole, unless `params_backend` says where weights may wait.
    bool never_steps_down;

    pumice_engine *engine; // without one, each stage of a picture unloads when it is done
    uint64_t reserved[8];
} pumice_device_options;

typedef enum { PUMICE_FACT, PUMICE_CHECK_PASSED, PUMICE_CHECK_FAILED } pumice_finding_kind;

typedef struct {
    pumice_finding_kind kind;
    const char *device; // its name; NULL for the machine, which comes first
    const char *name;   // of the fact, or of the check or kernel
    const char *value;  // the fact, or what the check found; may be empty
} pumice_finding;

typedef void pumice_finding_function(const pumice_finding *finding, void *context);

// Describes the machine and each device, or those of options->backend, and checks each device's
// memory and every kernel that it can run. Fails if a check does, after making them all. What
// earlier runs remember of those devices' kernels is dropped.
void pumice_doctor(const pumice_device_options *options, pumice_finding_function *report,
                   void *context, pumice_error *err);

// Model files

typedef struct {
    const char *name; // as the file has it
    const char *type; // "BF16", "Q4_K", ...
    int rank;
    int64_t shape[5]; // outermost first, as PyTorch prints it
    uint64_t bytes;
} pumice_tensor_info;

typedef struct {
    const char *role;        // "diffusion model", "text encoder", "VAE", "CLIP-L encoder", ...
    const char *description; // "Z-Image, width 3840, 30 layers"
} pumice_network_info;

typedef struct {
    const char *format; // "safetensors" or "GGUF"
    uint64_t bytes;     // of all its files
    uint64_t parameters;
    size_t network_count; // 0 if pumice does not know what the file holds
    const pumice_network_info *networks;
    size_t tensor_count;
    const pumice_tensor_info *tensors;
} pumice_file_info;

// Reads the header of a file, a sharded file's index or a folder.
pumice_file_info *pumice_inspect(const char *path, pumice_error *err);
void pumice_file_info_free(pumice_file_info *info);

// Pictures

typedef struct {
    int width, height;
    uint8_t *pixels; // RGB, top row first, no padding
    int64_t seed;    // the one that drew it
    // NULL, or the end of `pixels`, where a byte for each pixel then follows, 255 if it is opaque.
    // Any other value counts as NULL, so a picture may leave it unset.
    uint8_t *alpha;
} pumice_picture;

enum { PUMICE_MAX_INPUT_PIXELS = 1 << 27 };

// Reads a PNG, JPEG or WebP file, known by its contents, and turns it upright. It is released as an
// array of one. If `parameters` is not NULL it is given the embedded text, to free(), or NULL.
pumice_picture *pumice_picture_load(const char *path, char **parameters, pumice_error *err);

// The extension picks the format, in any letter case: .jpg, .jpeg, .jpe, .webp, else PNG.
// `parameters` is the text to embed, or NULL. The file appears whole or not at all. A JPEG has
// no alpha, and gets the picture over white.
void pumice_picture_save(const pumice_picture *p, const char *path, const char *parameters,
                         pumice_error *err);

// The same two, on bytes in memory. `format` is "png", "jpeg" or "webp", and `quality` is of 1 to
// 100, or 0 for 90. A picture of more than `most_pixels` is refused by its header; 0 means
// PUMICE_MAX_INPUT_PIXELS. Release the encoded bytes with free().
pumice_picture *pumice_picture_decode(const void *bytes, size_t size, int64_t most_pixels,
                                      char **parameters, pumice_error *err);
void *pumice_picture_encode(const pumice_picture *p, const char *format, int quality,
                            const char *parameters, size_t *size, pumice_error *err);

void pumice_pictures_free(pumice_picture *pictures, int count);

// Drawing

typedef struct {
    // Each is a safetensors or GGUF file, a shard index or a folder. What a file holds decides
    // its role, so a diffusers pipeline folder or an all-in-one file may stand alone in any field.
    const char *diffusion_model;
    const char *text_encoder;
    const char *vae;
    const char *tokenizer; // a tokenizer.json or its folder; NULL finds one
    pumice_device_options devices;
    const char *clip_l, *clip_g, *t5; // the text encoders of FLUX.1 and Stable Diffusion
    const char *vision;               // the vision tower of `text_encoder`, if it has none inside
    const char *checkpoint;           // one more file, for whatever roles the others leave
    // Weights are stored anew as they load: the large ones as `type` ("q8_0"), and those whose
    // names a rule finds as it says (REGEX=TYPE, comma-separated). NULL leaves them as they are.
    const char *type, *type_rules;
    uint64_t reserved[16];
} pumice_model_options;

// Writes the files' networks, as their `type` and `type_rules` say, into one GGUF file that
// stable-diffusion.cpp opens too. It appears whole or not at all. `should_stop` may be NULL.
void pumice_convert(const pumice_model_options *files, const char *path,
                    pumice_stop_function *should_stop, void *context, pumice_error *err);

typedef struct pumice_image_model pumice_image_model;

// Checks that the files fit together and opens the devices. Weights load when first needed.
pumice_image_model *pumice_image_model_open(const pumice_model_options *options, pumice_error *err);
void pumice_image_model_close(pumice_image_model *model);

typedef enum {
    PUMICE_ENCODING,
    PUMICE_SAMPLING,
    PUMICE_DECODING,
    PUMICE_ENCODING_PICTURES, // those that a request brings; it comes after the prompt's encoding
} pumice_stage;

typedef struct {
    pumice_stage stage;
    int picture;     // of the batch, from 0
    int done, total; // steps of this stage and picture; done is 0 when it begins
    double seconds;  // that the last step took
} pumice_progress;

// Returns false to stop, which fails the call with PUMICE_CANCELLED.
typedef bool pumice_progress_function(const pumice_progress *progress, void *context);

enum {
    PUMICE_MAX_SIDE = 8192,
    PUMICE_MAX_STEPS = 1000,
    PUMICE_MAX_BATCH = 1024,
    PUMICE_MAX_PROMPT_BYTES = 65536,
    PUMICE_MAX_PROMPT_TOKENS = 8192,
    PUMICE_MAX_REFERENCES = 10,
    PUMICE_MAX_LORAS = 32,
};

// A LoRA, LoHa or LoKr file. Its changes are applied beside the model's weights, never to them.
typedef struct {
    const char *path;
    float strength;
} pumice_lora;

// A second pass over the enlarged picture.
typedef struct {
    bool is_on;
    float scale;          // of both sides, unless one is given
    int width, height;    // 0 keeps the proportions
    int steps;            // about as many are run; 0 takes the request's
    float strength;       // as the request's
    const char *upscaler; // see pumice_upscaler_name
    uint64_t reserved[4];
} pumice_hires;

// Is shown a rough picture, a pixel for each cell of the latent, which lasts until it returns.
typedef void pumice_preview_function(const pumice_picture *preview, int step, void *context);

// "Unset" is NULL for a name, 0 for steps and NAN for a real number: the model's own published
// value is then used.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it grows at its end
typedef struct {
    const char *prompt;
    const char *negative_prompt; // no effect at CFG 1
    bool literal_prompt;         // brackets are text, not weights
    int width, height;           // rounded up to the model's multiple
    int steps;
    float cfg_scale;
    int64_t seed; // picture i uses seed + i; negative picks one at random
    int batch_count;
    const char *sampler;     // see pumice_sampler_name
    const char *scheduler;   // see pumice_scheduler_name
    const char *rng;         // "cuda" (Philox) or "cpu" (Mersenne Twister)
    const char *sampler_rng; // for the noise that samplers add; unset continues `rng`
    const float *sigmas;     // an explicit schedule, which replaces steps and scheduler
    int sigma_count;
    float flow_shift;
    float eta;
    pumice_progress_function *progress;
    void *progress_context;            // of both functions
    pumice_stop_function *should_stop; // may be NULL
    // Decode about this many pixels at a time, or fewer; 0 does so only if memory is short. The
    // picture equals the one decoded whole, within rounding.
    int64_t decode_pixels;

    float guidance; // of the models that have it as an input, as FLUX.1 dev has
    int clip_skip;  // 1 takes CLIP's last layer, 2 the one before; 0 is the model's own
    const pumice_lora *loras;
    int lora_count;

    // The pictures to edit, in order. Each is resized as the model's makers do it.
    const pumice_picture *references;
    int reference_count;
    bool keeps_reference_size;
    const char *reference_preset; // another way to edit, where the model has one
    bool numbers_references;      // each has its own place, where the model would tile them
    float image_cfg_scale;        // guidance towards the references; other than 1, it costs a pass

    // A picture to draw over, which is cut and resized to fit. `strength`, of 0 to 1, is the share
    // of the steps that run. Where `mask` is black its pixels are kept exactly, and where white
    // they are repainted. A mask that is rubbed out of a picture repaints its transparent pixels.
    const pumice_picture *start, *mask;
    float strength;

    pumice_hires hires;
    pumice_preview_function *preview; // may be NULL; it gets `progress_context`
    int preview_interval;             // in steps; 0 is 1
    const char *prediction;           // "eps" or "v", for a U-Net whose file does not say
    uint64_t reserved[32];
} pumice_image_request;

// 512x512, seed 42, one picture, and everything else unset.
pumice_image_request pumice_image_defaults(void);

// The names that a request accepts; NULL past the last.
const char *pumice_sampler_name(size_t index);
const char *pumice_scheduler_name(size_t index);
const char *pumice_upscaler_name(size_t index);

// Checks a request and fills in what it leaves unset, the random seed too. pumice_draw does this
// by itself; call it first to learn the values. `sampler_rng` stays as it is, as does what the
// request and the model have no use for.
void pumice_image_resolve(const pumice_image_model *model, pumice_image_request *request,
                          pumice_error *err);

// Returns request->batch_count pictures.
pumice_picture *pumice_draw(pumice_image_model *model, const pumice_image_request *request,
                            pumice_error *err);

// What one stage holds on one device. All sizes are bytes.
typedef struct {
    pumice_stage stage;
    char device[16];
    int pieces;              // that its longest tensor is cut into; 1 if it is whole
    uint64_t room;           // the most that `peak` may be
    uint64_t peak;           // the next three together
    uint64_t driver;         // what is held before the stage starts, and the driver's own needs
    uint64_t work;           // with the room that streamed weights pass through
    uint64_t resident;       // weights that stay on the device
    uint64_t from_ram;       // weights that are streamed
    uint64_t from_disk;      // likewise
    double extra_arithmetic; // that is repeated to save memory, as a share of the whole
    uint64_t reserved[4];
} pumice_stage_plan;

// Plans a picture against the memory that is free now, and loads nothing. Fills at most `capacity`
// entries, in the order of the stages, and returns how many it filled.
size_t pumice_image_plan(pumice_image_model *model, const pumice_image_request *request,
                         pumice_stage_plan *plans, size_t capacity, pumice_error *err);

// Benchmark

typedef struct {
    const char *model; // see pumice_bench_model_name
    const char *type;  // of the large weights: "bf16", "q8_0", ...
    int width, height;
    int layers;        // of the encoder and of the diffusion model's main stack; 0 for all
    int repeats;       // the median is reported
    const char *stage; // the one stage to time, as pumice_timing names it; NULL for all
    pumice_device_options devices;
    int64_t decode_pixels; // as in a request
    // NULL, or the files to time in place of `model`, on their own `devices`.
    const pumice_model_options *files;
    const pumice_lora *loras;
    int lora_count;
    uint64_t reserved[8];
} pumice_bench_options;

typedef struct {
    const char *stage;  // "encode", "step" or "decode"
    const char *kernel; // NULL for the whole stage, which comes before its kernels
    int calls;
    double seconds; // of all calls
    double flops;   // operations of all calls, not a rate
    double bytes;   // read and written; for a whole stage, the device memory that it holds
} pumice_timing;

typedef void pumice_timing_function(const pumice_timing *timing, void *context);

const char *pumice_bench_model_name(size_t index);

// Times each stage and each kernel of a model, on random weights of its true size or on files.
void pumice_bench(const pumice_bench_options *options, pumice_timing_function *report,
                  void *context, pumice_error *err);

// Language models
//
//     pumice_language_options options = pumice_language_defaults();
//     options.path = "Qwen3-4B-Q4_K_M.gguf";
//     pumice_language_model *model = pumice_language_model_open(&options, &err);
//     pumice_conversation *chat = pumice_conversation_create(model, &err);
//     pumice_reply_request request = pumice_reply_defaults(model);
//     request.messages = "[{\"role\": \"user\", \"content\": \"What is pumice?\"}]";
//     const pumice_reply *reply = pumice_reply_begin(chat, &request, &err);
//     while (reply && reply->end == PUMICE_REPLY_GOING)
//         pumice_reply_advance(&chat, 1, &err);
//     puts(err.status == PUMICE_OK ? reply->answer : err.message);
//     pumice_conversation_free(chat);
//     pumice_language_model_close(model);
//
// A model and its conversations count as one object, and so belong to one thread at a time.

typedef struct {
    const char *path;              // a GGUF file, any part of a split one, or a Hugging Face folder
    pumice_device_options devices; // the model is their module te
    // The most tokens of a conversation; 0 for what the model was trained on. A cache grows as it
    // fills, so a large context costs nothing until it is used.
    int context;
    int micro_batch;        // the most tokens of one run; 0 picks it for the device
    const char *cache_type; // "f16" or "q8_0"
    int device_layers;      // the last ones, the output being one more; negative for all that fit
    int host_expert_layers; // the first ones, whose experts stay on the CPU
    const char *chat_template; // Jinja, in place of the model's own; may be NULL
    uint64_t reserved[8];
} pumice_language_options;

// An f16 cache, all the layers that fit, and everything else unset.
pumice_language_options pumice_language_defaults(void);

typedef struct pumice_language_model pumice_language_model;

// Checks the file and opens the devices. Weights load when first needed. A file without a
// vocabulary opens too, but only for the benchmark.
pumice_language_model *pumice_language_model_open(const pumice_language_options *options,
                                                  pumice_error *err);
void pumice_language_model_close(pumice_language_model *model); // after its conversations

typedef struct {
    const char *architecture; // as GGUF names it
    const char *type;         // the one that most bytes of its weights have
    uint64_t bytes, parameters;
    int layers, vocabulary;

    // As the options came out
    pumice_device_info device, host; // the first device, and the CPU
    int context, micro_batch, device_layers, host_expert_layers, threads;
    uint64_t reserved[8];
} pumice_language_facts;

// Places and loads the weights, unless that is done.
pumice_language_facts pumice_language_model_load(pumice_language_model *model, pumice_error *err);

// The cache of one chat. It holds no messages: each request brings them all, and only what differs
// from the last prompt and reply is evaluated.
typedef struct pumice_conversation pumice_conversation;

pumice_conversation *pumice_conversation_create(pumice_language_model *model, pumice_error *err);
void pumice_conversation_free(pumice_conversation *conversation);

typedef struct {
    int32_t token;
    float bias; // -INFINITY forbids the token
} pumice_token_bias;

typedef struct {
    float temperature; // 0 or less takes the likeliest token
    int top_k;         // 0 or less for all
    float top_p, min_p, typical_p;
    int penalty_window; // how many of the last tokens are penalised; -1 for all
    float repeat_penalty, presence_penalty, frequency_penalty;
    const pumice_token_bias *biases;
    int bias_count;
    uint64_t seed;
    uint64_t reserved[8];
} pumice_sampling;

// What a request comes to before the model runs.
typedef struct {
    const char *text; // with the names of its control tokens
    const int32_t *tokens;
    int token_count;
    int history_tokens;        // the first ones, with which the chat's next prompt should start too
    int context;               // the model's; a reply needs a prompt that is shorter
    const char *chat_template; // the Jinja that made it; NULL without messages
} pumice_prompt;

typedef enum { PUMICE_MAY_CALL, PUMICE_MUST_CALL } pumice_tool_choice;

enum { PUMICE_MAX_SCHEMA_BYTES = 1 << 20, PUMICE_MAX_ALTERNATIVES = 20 };

typedef struct {
    // JSON in the shapes of OpenAI's chat completions. The name of a control token stays text.
    const char *messages;
    const char *tools;              // may be NULL; the arguments of a "strict" one are always valid
    const char *template_arguments; // NULL, or an object such as {"enable_thinking": false}
    // In place of those three, text to be continued. It may name control tokens.
    const char *prompt;

    pumice_sampling sampling;
    int most_tokens;          // negative for as many as the context holds
    const char *const *stops; // texts before which the reply ends
    int stop_count;
    bool ignores_end;                  // forbids the tokens that end a reply
    pumice_stop_function *should_stop; // asked while the prompt is evaluated; may be NULL
    void *stop_context;

    // These shape the prompt, as the first four do.
    const int32_t *tokens; // in place of `prompt`
    int token_count;
    pumice_tool_choice tool_choice;
    const char *only_tool; // NULL, or the name of the one that must be called
    // NULL, or a JSON Schema that the answer satisfies, unless it is cut short; "{}" is any JSON.
    // The model may reason first. A keyword that cannot be held is an error.
    const char *schema;
    bool continues_message; // a last message of the assistant's is the start of the reply
    bool omits_begin;       // `prompt` gets no BOS
    bool is_literal;        // `prompt` names no control tokens

    bool calls_once;         // the first call ends the reply
    bool scores_tokens;      // gives each its log probability, as `alternatives` does too
    int alternatives;        // how many of the likeliest tokens to report for each
    pumice_prompt *prepared; // NULL, or what stands for all the fields that shape the prompt
    // Above 0, pumice_reply_advance evaluates the prompt: a micro-batch at a time, or for about so
    // long while other replies are being advanced. `stop_context` must last until that is done.
    double slice_seconds;
    uint64_t reserved[8];
} pumice_reply_request;

// The sampling that the model's file recommends, else llama.cpp's, with a random seed and no limit.
// `model` may be NULL.
pumice_reply_request pumice_reply_defaults(const pumice_language_model *model);

// These three load no weights, and any thread may call them at any time while the model is open.
// The first checks and tokenizes a request, or given `tokens`, turns them into text. The last
// returns a token's bytes, which may be part of a character, and last as long as the model.
pumice_prompt *pumice_prompt_create(pumice_language_model *model,
                                    const pumice_reply_request *request, pumice_error *err);
void pumice_prompt_free(pumice_prompt *prompt); // replies to it may go on
const char *pumice_token_text(pumice_language_model *model, int32_t token, size_t *length,
                              pumice_error *err);

typedef enum {
    PUMICE_REPLY_GOING,
    PUMICE_REPLY_STOPPED, // by the model or a stop text
    PUMICE_REPLY_CALLED_TOOLS,
    PUMICE_REPLY_REACHED_LIMIT,
    PUMICE_REPLY_FILLED_CONTEXT,
    PUMICE_REPLY_FAILED,
} pumice_reply_end;

typedef struct {
    const char *name;
    const char *arguments; // a JSON object
} pumice_tool_call;

// Probabilities are the model's own, before any stage of the sampling or a schema.
typedef struct {
    int32_t token;
    float log_probability;
} pumice_token_chance;

typedef struct {
    int32_t token;
    float log_probability; // 0 unless the request scores tokens
    bool is_answer;        // it is no reasoning, call or end
} pumice_reply_token;

// Its parts only ever grow, by whole characters and whole calls, so a reader that streams remembers
// how much it has seen. They may move as they grow.
typedef struct {
    pumice_reply_end end;
    const char *reasoning, *answer; // a NUL follows each
    size_t reasoning_length, answer_length;
    const pumice_tool_call *calls;
    int call_count;

    int prompt_tokens;
    int cached_tokens;         // those of the prompt that did not have to be evaluated
    int generated_tokens;      // with the one that ended the reply
    double prompt_seconds;     // which give the first token too
    double generation_seconds; // of the others

    int unread_tokens;                // those of the prompt that wait for their slice
    int reasoning_tokens;             // among the generated ones
    const pumice_reply_token *tokens; // the generated ones
    // The request's number for each of them, the likeliest first; -1 fills up too short a list.
    const pumice_token_chance *alternatives;
    const char *stop;            // the stop text that ended it, or NULL
    const pumice_error *failure; // why it is PUMICE_REPLY_FAILED
} pumice_reply;

// Evaluates the prompt and draws the first token, unless the request has slices. The reply belongs
// to the conversation, and lasts until its next one. The request need not last.
const pumice_reply *pumice_reply_begin(pumice_conversation *conversation,
                                       const pumice_reply_request *request, pumice_error *err);

enum { PUMICE_MAX_CONVERSATIONS = 64 };

// Adds a token to each of these conversations' replies that is still going, in one batch, or
// evaluates a slice of its prompt. They are with one model. To stop a reply, leave it out. One that
// fails does not stop the others; `err` gets the first failure.
void pumice_reply_advance(pumice_conversation *const *conversations, int count, pumice_error *err);

typedef struct {
    int done, chunks;
    double value, uncertainty; // the latter is a standard error
    uint64_t reserved[2];
} pumice_perplexity_result;

typedef struct {
    const char *text; // of at least two contexts
    int chunks;       // the most to score; 0 or less for all
    void (*progress)(const pumice_perplexity_result *so_far, void *context); // may be NULL
    pumice_stop_function *should_stop;                                       // may be NULL
    void *context;                                                           // of both functions
    uint64_t reserved[4];
} pumice_perplexity_request;

// As llama-perplexity computes it: over the second half of each chunk of one context.
pumice_perplexity_result pumice_perplexity(pumice_language_model *model,
                                           const pumice_perplexity_request *request,
                                           pumice_error *err);

typedef struct {
    int prompt, generated; // tokens; either may be 0
    int depth;             // tokens that the cache holds before, which are not timed
    int repeats;
    bool warms_up; // with the prompt and one token
    // Unless NULL, it receives the kernels of the stages "prompt" and "token", from further runs.
    pumice_timing_function *profile;
    void *profile_context;
    uint64_t reserved[4];
} pumice_language_test;

// Times what llama-bench times: a prompt of random tokens, and then random tokens one by one. The
// logits after the prompt and after each token reach the host. `seconds` receives each repeat's.
void pumice_language_bench(pumice_language_model *model, const pumice_language_test *test,
                           double *seconds, pumice_error *err);

#ifdef __cplusplus
}
#endif

#endif
