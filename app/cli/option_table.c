#include "options.h"

#define STORED(how, member) .kind = (how), .field = offsetof(settings, member)
#define SWITCH(member) STORED(KIND_SWITCH, member)
#define TEXT(member) STORED(KIND_TEXT, member)
#define PATH(member) STORED(KIND_PATH, member)
#define REAL(member) STORED(KIND_REAL, member)
#define INTEGER(member, low, high) STORED(KIND_INTEGER, member), .lowest = (low), .highest = (high)
#define IDLE(how) .kind = (how), .effect = EFFECT_IDLE, .lowest = INT_MIN, .highest = INT_MAX
#define UNBUILT .kind = KIND_TEXT, .effect = EFFECT_UNBUILT
#define UNBUILT_UNLESS(text) UNBUILT, .neutral = (text)
#define UNBUILT_SWITCH .kind = KIND_SWITCH, .effect = EFFECT_UNBUILT

static const option_row model_rows[] = {
    {"-m --model", "NAME", "A set that 'pumice pull' lists, a file or a folder (default: klein-4b)",
     PATH(model), .key = "model"},
    {"--diffusion-model", "FILE", "The diffusion model", PATH(files.diffusion_model),
     .key = "diffusion-model"},
    {"--llm --qwen2vl", "FILE", "The text encoder", PATH(files.text_encoder), .key = "llm"},
    {"--vae", "FILE", "The autoencoder", PATH(files.vae), .key = "vae"},
    {"--tokenizer", "FILE", "A tokenizer.json or its folder (default: the text encoder's own)",
     PATH(files.tokenizer), .key = "tokenizer"},
    {"--yes", NULL, "Download a set's missing files without asking", SWITCH(may_download)},
    {0},
};

static const option_row picture_rows[] = {
    {"-p --prompt", "TEXT", "What to draw", TEXT(request.prompt), .key = "prompt"},
    {"--prompt-file", "FILE", "Read the prompt from a file",
     STORED(KIND_TEXT_FILE, request.prompt)},
    {"-n --negative-prompt", "TEXT", "What to steer away from; no effect at CFG 1",
     TEXT(request.negative_prompt), .key = "negative-prompt"},
    {"--negative-prompt-file", "FILE", "Read the negative prompt from a file",
     STORED(KIND_TEXT_FILE, request.negative_prompt)},
    {"--literal-prompt", NULL, "Take brackets as text, not as weights",
     SWITCH(request.literal_prompt), .key = "literal-prompt"},
    {"-W --width", "N", "In pixels, rounded up to the model's multiple (default: 512)",
     INTEGER(request.width, 1, PUMICE_MAX_SIDE), .key = "width"},
    {"-H --height", "N", "In pixels, rounded up to the model's multiple (default: 512)",
     INTEGER(request.height, 1, PUMICE_MAX_SIDE), .key = "height"},
    {"-s --seed", "N", "Picture i uses seed + i; a negative one is picked at random (default: 42)",
     STORED(KIND_SEED, request.seed), .key = "seed"},
    {"-b --batch-count", "N", "How many pictures (default: 1)",
     INTEGER(request.batch_count, 1, PUMICE_MAX_BATCH)},
    {0},
};

static const option_row sampling_rows[] = {
    {"--steps", "N", "Denoising steps (default: the model's)",
     INTEGER(request.steps, 1, PUMICE_MAX_STEPS), .key = "steps"},
    {"--cfg-scale", "X", "Classifier-free guidance; 1 is one pass a step (default: the model's)",
     REAL(request.cfg_scale), .key = "cfg-scale"},
    {"--sampling-method", "NAME", "The solver (default: euler)", TEXT(request.sampler),
     .names = pumice_sampler_name, .key = "sampling-method"},
    {"--scheduler", "NAME", "The noise levels (default: the model's)", TEXT(request.scheduler),
     .names = pumice_scheduler_name, .key = "scheduler"},
    {"--sigmas", "LIST", "Noise levels such as 1,0.7,0, in place of steps and scheduler",
     STORED(KIND_SIGMAS, sigmas), .key = "sigmas"},
    {"--flow-shift", "X", "The schedule's time shift (default: the model's)",
     REAL(request.flow_shift), .key = "flow-shift"},
    {"--eta", "X", "How much noise the sampler adds (default: the sampler's)", REAL(request.eta),
     .key = "eta"},
    {"--rng", "NAME", "The noise, not a device: cuda as A1111's, cpu as ComfyUI's (default: cuda)",
     TEXT(request.rng), .key = "rng"},
    {"--sampler-rng", "NAME", "The noise that samplers add (default: continues --rng)",
     TEXT(request.sampler_rng), .key = "sampler-rng"},
    {0},
};

static const option_row output_rows[] = {
    {"-o --output", "FILE", "A .png, .jpg or .webp; %d takes the index (default: output.png)",
     TEXT(output)},
    {"--output-begin-idx", "N", "The first picture's index (default: 0)",
     INTEGER(output_begin_index, 0, INT_MAX - PUMICE_MAX_BATCH)},
    {"--disable-image-metadata", NULL, "Leave the prompt and settings out of the file",
     SWITCH(omits_metadata)},
    {"--dry-run", NULL, "Print each stage's device and memory; draw and write nothing",
     SWITCH(is_dry_run)},
    {"--json", NULL, "Print that plan as JSON, and the log on standard error", SWITCH(wants_json)},
    {0},
};

static const option_row bench_rows[] = {
    {"-m --model", "NAME", "The model whose shapes to time (default: the first)", TEXT(bench.model),
     .names = pumice_bench_model_name},
    {"--type", "TYPE", "Of the large weights: bf16, q8_0, q4_0, ... (default: bf16)",
     TEXT(bench.type)},
    {"-W --width", "N", "In pixels (default: 1024)", INTEGER(bench.width, 1, PUMICE_MAX_SIDE)},
    {"-H --height", "N", "In pixels (default: 1024)", INTEGER(bench.height, 1, PUMICE_MAX_SIDE)},
    {"--layers", "N", "Layers of the encoder and of the diffusion model (default: 0, which is all)",
     INTEGER(bench.layers, 0, 1000)},
    {"--repeats", "N", "Runs of each stage; the median is shown (default: 3)",
     INTEGER(bench.repeats, 1, 1000)},
    {"--stage", "NAME", "The one stage to time (default: all)", TEXT(bench.stage),
     .choices = "encode step decode"},
    {"--profile", NULL, "Show each kernel's time and rate too", SWITCH(wants_profile)},
    {0},
};

static const option_row device_rows[] = {
    {"--backend", "LIST",
     "DEVICE or MODULE=DEVICE, as in vulkan0,te=cpu; A&B splits a model (default: the best)",
     STORED(KIND_LIST, files.devices.backend), .key = "backend"},
    {"--clip-on-cpu", NULL, "Short for --backend te=cpu", SWITCH(is_encoder_on_cpu)},
    {"--vae-on-cpu", NULL, "Short for --backend vae=cpu", SWITCH(is_vae_on_cpu)},
    {"--control-net-cpu", NULL, "Short for --backend controlnet=cpu",
     SWITCH(is_control_net_on_cpu)},
    {"--tier", "NAME", "The highest tier of kernels to use (default: the device's best)",
     TEXT(files.devices.tier), .key = "tier"},
    {"--mask-features", "LIST",
     "Features to leave unused: bf16, f16, int16, large-shared, transfer-queue, unified-memory",
     STORED(KIND_LIST, files.devices.mask), .key = "mask-features"},
    {"--precision", "NAME",
     "Products in 16 bits or more, in 8, or in 8 where the weights are (default: auto)",
     TEXT(files.devices.precision), .choices = "exact fast auto", .key = "precision"},
    {"-t --threads", "N", "For the CPU; 0 or less is one per physical core (default: -1)",
     INTEGER(files.devices.threads, INT_MIN, 4096)},
    {"--list-devices", NULL, "Print each device's name, a tab and its description, then exit",
     SWITCH(wants_device_names)},
    {0},
};

static const option_row memory_rows[] = {
    {"--max-vram", "LIST",
     "GIB or DEVICE=GIB to hold at most; -1 leaves 1 GiB free (default: what is free, less 0.5)",
     STORED(KIND_LIST, files.devices.max_vram)},
    {"--params-backend", "LIST",
     "PLACE or MODULE=PLACE where weights wait: cpu, disk or their own device (default: wherever "
     "they fit)",
     STORED(KIND_LIST, files.devices.params_backend)},
    {"--offload-to-cpu", NULL, "Short for --params-backend cpu", SWITCH(offloads_to_cpu)},
    {"--auto-fit", "[on|off]", "With off, refuse what does not fit whole (default: on)",
     STORED(KIND_ON_OFF, fits_by_itself)},
    {"--vae-tiling", NULL, "Decode in pieces, even if memory is not short",
     SWITCH(decodes_in_tiles), .key = "vae-tiling"},
    {"--vae-tile-size", "XxY", "The area of those pieces, in cells of 8 pixels (default: 32x32)",
     STORED(KIND_SIDES, tile_size), .key = "vae-tile-size"},
    {"--vae-relative-tile-size", "XxY",
     "The same as shares of the picture's sides, or above 1 as counts of tiles",
     STORED(KIND_SIDES, relative_tile_size), .key = "vae-relative-tile-size"},
    {0},
};

static const option_row general_rows[] = {
    {"-v --verbose", NULL, "Log more; with inspect, list the tensors", SWITCH(is_verbose)},
    {"--log-level", "LEVEL", "The least that is logged (default: info)", TEXT(log_level),
     .choices = "debug verbose info warn error"},
    {"--color", NULL, "Colour the log's tags", SWITCH(has_color)},
    {"--version", NULL, "Print the version and exit", SWITCH(wants_version)},
    {"-h --help", NULL, "Print the help and exit", SWITCH(wants_help)},
    {"--help-markdown", NULL, "Print every flag as Markdown and exit", SWITCH(wants_reference)},
    {0},
};

#define KERNELS "pumice picks its own kernels"
#define MEMORY "pumice places weights and buffers by itself"

static const option_row idle_rows[] = {
    {"--fa --diffusion-fa --diffusion-conv-direct --vae-conv-direct", NULL, KERNELS,
     IDLE(KIND_SWITCH)},
    {"--flash-attn --conv-direct", "MODE", KERNELS, IDLE(KIND_TEXT)},
    {"--mmap --eager-load --stream-layers --disable-prefetch --disable-segmented-compute", NULL,
     MEMORY, IDLE(KIND_SWITCH)},
    {"--conditioning-cache-size", "N", MEMORY, IDLE(KIND_INTEGER)},
    {"--vae-tile-overlap", "X", "The borders of pieces are exact", IDLE(KIND_REAL)},
    {"--guidance", "X", "These models have no guidance input", REAL(guidance),
     .effect = EFFECT_IDLE},
    {"--clip-skip", "N", "These models have no CLIP", IDLE(KIND_INTEGER)},
    {"--embd-dir", "DIR", "These models have no CLIP", IDLE(KIND_TEXT)},
    {"--lora-model-dir", "DIR", "Matters only with a LoRA", IDLE(KIND_TEXT)},
    {"--lora-apply-mode", "MODE", "Matters only with a LoRA", IDLE(KIND_TEXT),
     .choices = "auto immediately at_runtime"},
    {"--strength --img-cfg-scale", "X", "Matters only with an input picture", IDLE(KIND_REAL)},
    {"--increase-ref-index --disable-auto-resize-ref-image", NULL,
     "Matters only with an input picture", IDLE(KIND_SWITCH)},
    {"--ref-image-args", "LIST", "Matters only with an input picture", IDLE(KIND_TEXT)},
    {"--hires-scale --hires-denoising-strength", "X", "Matters only with a second pass",
     IDLE(KIND_REAL)},
    {"--hires-width --hires-height --hires-steps --hires-upscale-tile-size", "N",
     "Matters only with a second pass", IDLE(KIND_INTEGER)},
    {"--hires-upscaler --hires-upscalers-dir --hires-sigmas", "TEXT",
     "Matters only with a second pass", IDLE(KIND_TEXT)},
    {"--preview-path", "FILE", "Matters only with previews", IDLE(KIND_TEXT)},
    {"--preview-interval", "N", "Matters only with previews", IDLE(KIND_INTEGER)},
    {"--preview-noisy --taesd-preview-only", NULL, "Matters only with previews", IDLE(KIND_SWITCH)},
    {0},
};

static const option_row unbuilt_rows[] = {
    {"-i --init-img --mask", "FILE", "drawing over a picture", UNBUILT},
    {"-r --ref-image", "FILE", "editing a picture", UNBUILT},
    {"--hires", NULL, "a second, larger pass", UNBUILT_SWITCH},
    {"--preview", "METHOD", "previews", UNBUILT_UNLESS("none")},
    {"-M --mode", "MODE", "a mode other than img_gen", UNBUILT_UNLESS("img_gen")},
    {"--type --tensor-type-rules --imat-in --imat-out", "TEXT", "converting weights", UNBUILT},
    {"--convert-name", NULL, "converting weights", UNBUILT_SWITCH},
    {"--image", "FILE", "reading a picture's metadata", UNBUILT},
    {"--metadata-format", "FORMAT", "reading a picture's metadata", UNBUILT_UNLESS("text")},
    {"--metadata-raw --metadata-brief --metadata-all", NULL, "reading a picture's metadata",
     UNBUILT_SWITCH},
    {"--split-mode", "MODE", "splitting a model by rows", UNBUILT_UNLESS("layer")},
    {"--rpc-servers", "LIST", "remote devices", UNBUILT},
    {"--cache-mode", "MODE", "caching between steps", UNBUILT_UNLESS("disabled")},
    {"--cache-option --scm-mask", "LIST", "caching between steps", UNBUILT},
    {"--scm-policy", "POLICY", "caching between steps", UNBUILT_UNLESS("dynamic")},
    {"--circular --circularx --circulary", NULL, "pictures that tile", UNBUILT_SWITCH},
    {"--extra-sample-args --extra-tiling-args --model-args", "LIST", "extra arguments", UNBUILT},

    {"--clip_l --clip_g --t5xxl", "FILE", "a CLIP or T5 text encoder", UNBUILT},
    {"--clip_vision --llm_vision --qwen2vl_vision", "FILE", "a vision encoder", UNBUILT},
    {"--embeddings-connectors --uncond-diffusion-model", "FILE", "another family of models",
     UNBUILT},
    {"--qwen-image-layers", "N", "Qwen Image", UNBUILT_UNLESS("3")},
    {"--prediction", "TYPE", "overriding the prediction type", UNBUILT},
    {"--vae-format", "FORMAT", "overriding the latent format", UNBUILT_UNLESS("auto")},
    {"--timestep-shift", "N", "a UNet model", UNBUILT_UNLESS("0")},
    {"--force-sdxl-vae-conv-scale", NULL, "a UNet model", UNBUILT_SWITCH},
    {"--slg-scale", "X", "skip-layer guidance", UNBUILT_UNLESS("0")},
    {"--skip-layers", "LIST", "skip-layer guidance", UNBUILT_UNLESS("[7,8,9]")},
    {"--skip-layer-start", "X", "skip-layer guidance", UNBUILT_UNLESS("0.01")},
    {"--skip-layer-end", "X", "skip-layer guidance", UNBUILT_UNLESS("0.2")},

    {"--taesd --tae", "FILE", "a tiny autoencoder", UNBUILT},
    {"--control-net --control-image", "FILE", "ControlNet", UNBUILT},
    {"--control-strength", "X", "ControlNet", UNBUILT_UNLESS("0.9")},
    {"--canny", NULL, "ControlNet", UNBUILT_SWITCH},
    {"--ip-adapter --ip-adapter-image", "FILE", "IP-Adapter", UNBUILT},
    {"--ip-adapter-strength", "X", "IP-Adapter", UNBUILT_UNLESS("1")},
    {"--photo-maker --pm-id-images-dir --pm-id-embed-path", "PATH", "PhotoMaker", UNBUILT},
    {"--pm-style-strength", "X", "PhotoMaker", UNBUILT_UNLESS("20")},
    {"--pulid-weights --pulid-id-embedding", "FILE", "PuLID", UNBUILT},
    {"--pulid-id-weight", "X", "PuLID", UNBUILT_UNLESS("1")},
    {"--ad-model --ad-prompt --ad-negative-prompt --extra-ad-args", "TEXT", "ADetailer", UNBUILT},
    {"--upscale-model", "FILE", "upscaling", UNBUILT},
    {"--upscale-repeats", "N", "upscaling", UNBUILT_UNLESS("1")},
    {"--upscale-tile-size", "N", "upscaling", UNBUILT_UNLESS("128")},

    {"--end-img --control-video --ref-video --motion-module --high-noise-diffusion-model", "PATH",
     "video", UNBUILT},
    {"--high-noise-sampling-method --high-noise-cfg-scale --high-noise-img-cfg-scale "
     "--high-noise-guidance --high-noise-eta --high-noise-slg-scale --high-noise-skip-layers "
     "--high-noise-skip-layer-start --high-noise-skip-layer-end",
     "TEXT", "video", UNBUILT},
    {"--high-noise-steps", "N", "video", UNBUILT_UNLESS("-1")},
    {"--video-frames --vace-strength", "N", "video", UNBUILT_UNLESS("1")},
    {"--fps", "N", "video", UNBUILT_UNLESS("16")},
    {"--moe-boundary", "X", "video", UNBUILT_UNLESS("0.875")},
    {"--temporal-tiling", NULL, "video", UNBUILT_SWITCH},
    {"--audio-vae --ref-audio --ref-video-audio", "FILE", "audio", UNBUILT},
    {0},
};

const option_group option_groups[] = {
    {"Model", FOR_IMAGE, model_rows},
    {"Picture", FOR_IMAGE, picture_rows},
    {"Sampling", FOR_IMAGE, sampling_rows},
    {"Output", FOR_IMAGE, output_rows},
    {"Benchmark", FOR_BENCH, bench_rows},
    {"Devices", FOR_IMAGE | FOR_BENCH | FOR_DOCTOR, device_rows},
    {"Memory", FOR_IMAGE | FOR_BENCH, memory_rows},
    {"General", FOR_ALL, general_rows},
    {"Accepted without effect", FOR_IMAGE, idle_rows},
    {"Not built yet", FOR_IMAGE, unbuilt_rows},
    {0},
};

bool next_option(option_walk *walk) {
    if (walk->row && (++walk->row)->flags)
        return true;
    walk->group = walk->group ? walk->group + 1 : option_groups;
    while (walk->group->title && !(walk->group->commands & walk->commands))
        walk->group++;
    walk->row = walk->group->rows;
    return walk->row != NULL;
}
