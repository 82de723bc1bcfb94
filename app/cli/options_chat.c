// The flags of llama-cli and llama-perplexity.
#include "option_rows.h"

#define MODE(member) STORED(KIND_MODE, member), .choices = "on off auto"
#define IDLE_MODE IDLE(KIND_MODE), .choices = "on off auto"

const option_row language_model_rows[] = {
    {"-m --model", "NAME", "A GGUF file, a folder, or a set that 'pumice pull' lists", PATH(model)},
    {"--yes", NULL, "Download a set's missing files without asking", SWITCH(may_download)},
    {"--offline", NULL, "Download nothing", SWITCH(is_offline)},
    {"-c --ctx-size", "N", "The context (default: the model's for chat, 512 for perplexity)",
     INTEGER(language.context, 0, MOST_TOKENS)},
    {"-b --batch-size", "N", "A limit on the micro-batch (default: 2048)",
     INTEGER(batch, 1, MOST_TOKENS)},
    {"-ub --ubatch-size", "N", "The most tokens of one run (default: chosen for the device)",
     INTEGER(language.micro_batch, 1, MOST_TOKENS)},
    {"-ctk --cache-type-k", "TYPE", "The type of the cache's keys (default: f16)", TEXT(key_type),
     .choices = "f16 q8_0"},
    {"-ctv --cache-type-v", "TYPE", "That of its values; if the two differ, both are f16",
     TEXT(value_type), .choices = "f16 q8_0"},
    {"-ngl --gpu-layers --n-gpu-layers", "N",
     "Layers on the GPU; -1, auto and all are all that fit (default: -1)",
     STORED(KIND_LAYERS, language.device_layers), .lowest = -1, .highest = INT_MAX},
    {"-ncmoe --n-cpu-moe", "N", "Layers whose experts stay on the CPU (default: 0)",
     INTEGER(language.host_expert_layers, 0, INT_MAX)},
    {"-cmoe --cpu-moe", NULL, "Keep all experts on the CPU", SWITCH(keeps_experts_on_cpu)},
    {"-dev --device", "LIST", "In place of --backend: Vulkan0, Vulkan0,Vulkan1 or none",
     TEXT(device_names)},
    {"-f --file", "FILE", "The text to score, or a chat's first message", PATH(text_file)},
    {0},
};

const option_row perplexity_rows[] = {
    {"--chunks", "N", "The most chunks to score (default: -1, which is all)",
     INTEGER(chunks, -1, INT_MAX)},
    {0},
};

const option_row chat_rows[] = {
    {"-p --prompt", "TEXT", "The first message", TEXT(chat.prompt)},
    {"-sys --system-prompt", "TEXT", "The system message", TEXT(chat.system)},
    {"-sysf --system-prompt-file", "FILE", "Read it from a file", PATH(chat.system_file)},
    {"-n --predict --n-predict", "N", "The most tokens of a reply (default: -1, which is no limit)",
     INTEGER(chat.most_tokens, -2, INT_MAX)},
    {"-st --single-turn", NULL, "Exit after one reply", SWITCH(chat.is_single_turn)},
    {"-no-cnv --no-conversation", NULL, "Continue the text once, without a template",
     SWITCH(chat.is_raw)},
    {"-cnv --conversation", NULL, "Use the template, as is the default", CLEAR(chat.is_raw)},
    {"--no-display-prompt", NULL, "Do not repeat the prompt", SWITCH(chat.hides_prompt)},
    {"--display-prompt", NULL, "Repeat it, as is the default", CLEAR(chat.hides_prompt)},
    {"--no-show-timings", NULL, "Leave out the line of timings", SWITCH(chat.hides_timings)},
    {"--show-timings", NULL, "Print it, as is the default", CLEAR(chat.hides_timings)},
    {"--no-escape", NULL, "Take backslashes in -p and -r as text", SWITCH(chat.keeps_backslashes)},
    {"-e --escape", NULL, "Read \\n and the like there, as is the default",
     CLEAR(chat.keeps_backslashes)},
    {"-mli --multiline-input", NULL, "A final backslash ends a message, and does not continue it",
     SWITCH(chat.reads_many_lines)},
    {"-co --color", "[MODE]", "Dim the reasoning (default: auto, which is on a terminal)",
     MODE(chat.color)},
    {"-r --reverse-prompt", "TEXT", "End a reply at this text; may be repeated",
     STORED(KIND_TEXTS, chat.stops)},
    {"--tools", "FILE", "A JSON list of tools, in OpenAI's shape", PATH(chat.tools_file)},
    {"--chat-template", "JINJA", "In place of the model's template", TEXT(language.chat_template)},
    {"--chat-template-file", "FILE", "Read it from a file", PATH(chat.template_file)},
    {"--chat-template-kwargs", "JSON", "An object of more variables for the template",
     TEXT(chat.template_arguments)},
    {"-rea --reasoning", "[MODE]", "Sets the template's enable_thinking (default: auto)",
     MODE(chat.reasoning)},
    {"--reasoning-effort", "LEVEL", "Sets the template's reasoning_effort",
     TEXT(chat.reasoning_effort)},
    {0},
};

const option_row token_sampling_rows[] = {
    {"-s --seed", "N", "Reply i uses seed + i; a negative one is picked at random (default: -1)",
     STORED(KIND_SEED, chat.seed)},
    {"--temp --temperature", "X", "0 takes the likeliest token (default: the file's, else 0.8)",
     REAL(chat.sampling.temperature)},
    {"--top-k", "N", "0 is off (default: the file's, else 40)",
     INTEGER(chat.sampling.top_k, -1, INT_MAX)},
    {"--top-p", "X", "1 is off (default: the file's, else 0.95)", REAL(chat.sampling.top_p)},
    {"--min-p", "X", "0 is off (default: the file's, else 0.05)", REAL(chat.sampling.min_p)},
    {"--typical --typical-p", "X", "1 is off (default: 1)", REAL(chat.sampling.typical_p)},
    {"--repeat-last-n", "N", "Tokens that penalties see; -1 is all (default: the file's, else 64)",
     INTEGER(chat.sampling.penalty_window, -1, INT_MAX)},
    {"--repeat-penalty", "X", "1 is off (default: the file's, else 1)",
     REAL(chat.sampling.repeat_penalty)},
    {"--presence-penalty", "X", "0 is off (default: 0)", REAL(chat.sampling.presence_penalty)},
    {"--frequency-penalty", "X", "0 is off (default: 0)", REAL(chat.sampling.frequency_penalty)},
    {"-l --logit-bias", "ID+X", "Adds to a token's logit, as in 15043+1 or 15043-inf",
     STORED(KIND_TEXTS, chat.biases)},
    {"--ignore-eos", NULL, "Forbid the tokens that end a reply", SWITCH(chat.ignores_end)},
    {0},
};

#define THREADS "One team of threads does all the work, and the system places it"
#define MEMORY "pumice places weights and buffers by itself"
#define LOG "The log has one form; see --log-level"
#define FULL_CONTEXT "A reply ends when the context is full"

const option_row language_idle_rows[] = {
    {"-fa --flash-attn", "[MODE]", "Attention is always fused", IDLE(KIND_MODE),
     .choices = "on off auto 0 1"},
    {"-tb --threads-batch -C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll -Cb "
     "--cpu-mask-batch -Crb --cpu-range-batch --cpu-strict-batch --prio-batch --poll-batch --numa",
     "TEXT", THREADS, IDLE(KIND_TEXT)},
    {"--mmap --no-mmap --mlock -dio --direct-io --repack -nr --no-repack --no-host --op-offload "
     "--no-op-offload -kvo --kv-offload --swa-full --warmup --no-warmup",
     NULL, MEMORY, IDLE(KIND_SWITCH)},
    {"-lm --load-mode -lzm --lazy-mode -fitt --fit-target -fitc --fit-ctx --moe-cache-mib "
     "--moe-cache-cpu-share -ctxcp --ctx-checkpoints --swa-checkpoints -cram --cache-ram -np "
     "--parallel",
     "TEXT", MEMORY, IDLE(KIND_TEXT)},
    {"-fit --fit", "[MODE]", MEMORY, IDLE_MODE},
    {"--perf --no-perf --log-disable --log-prefix --no-log-prefix --log-timestamps "
     "--no-log-timestamps --no-log-jsonl --log-verbose --verbose-prompt",
     NULL, LOG, IDLE(KIND_SWITCH)},
    {"-lv --verbosity --log-verbosity", "N", LOG, IDLE(KIND_INTEGER)},
    {"--log-colors", "[MODE]", LOG, IDLE_MODE},
    {"--jinja --no-skip-chat-parsing --reasoning-preserve --simple-io -i --interactive -if "
     "--interactive-first",
     NULL, "A chat is always so", IDLE(KIND_SWITCH)},
    {"-bs --backend-sampling", NULL, "Tokens are drawn on the host", IDLE(KIND_SWITCH)},
    {"--no-context-shift", NULL, FULL_CONTEXT, IDLE(KIND_SWITCH)},
    {"--keep", "N", FULL_CONTEXT, IDLE(KIND_INTEGER)},
    {"--xtc-threshold --dry-base --dry-allowed-length --dry-penalty-last-n --dry-sequence-breaker "
     "--adaptive-decay --dynatemp-exp --mirostat-lr --mirostat-ent --reasoning-budget-message",
     "TEXT", "Matters only with a sampler that is not built", IDLE(KIND_TEXT)},
    {"--mmproj-auto --no-mmproj --no-mmproj-auto --mmproj-offload --no-mmproj-offload", NULL,
     "Matters only with an input picture", IDLE(KIND_SWITCH)},
    {0},
};

const option_row language_unbuilt_rows[] = {
    {"-sm --split-mode", "MODE", "a split other than by layers", UNBUILT_UNLESS("layer none")},
    {"-ts --tensor-split", "LIST", "choosing each device's share", UNBUILT},
    {"-mg --main-gpu", "N", "picking a GPU other than by -dev", UNBUILT_UNLESS("0")},
    {"-ot --override-tensor", "LIST", "placing single tensors", UNBUILT},
    {"-ncffn --n-cpu-ffn", "N", "placing single tensors", UNBUILT_UNLESS("0")},
    {"-nkvo --no-kv-offload", NULL, "a cache apart from its layer", UNBUILT_SWITCH},
    {"--rpc --server-base", "LIST", "remote devices", UNBUILT},
    {"-hf -hfr --hf-repo -hff --hf-file -hft --hf-token -mu --model-url -dr --docker-repo", "TEXT",
     "downloading any repository", UNBUILT},
    {"--override-kv --ple --shard", "LIST", "changing what a file says", UNBUILT},
    {"--check-tensors", NULL, "checking each weight", UNBUILT_SWITCH},
    {"--rope-scaling --rope-scale --rope-freq-base --rope-freq-scale", "X",
     "changing a model's RoPE", UNBUILT},
    {"--yarn-orig-ctx", "N", "changing a model's RoPE", UNBUILT_UNLESS("0")},
    {"--yarn-ext-factor --yarn-attn-factor --yarn-beta-slow --yarn-beta-fast", "X",
     "changing a model's RoPE", UNBUILT_UNLESS("-1")},
    {"--lora --lora-scaled", "FILE", "LoRA", UNBUILT},
    {"--control-vector --control-vector-scaled", "FILE", "control vectors", UNBUILT},
    {"--context-shift", NULL, "shifting the context", UNBUILT_SWITCH},
    {"--prompt-cache", "FILE", "keeping a cache in a file", UNBUILT},
    {"-md --model-draft --spec-draft-model -hfd --hf-repo-draft --spec-type", "TEXT",
     "speculative decoding", UNBUILT_UNLESS("none")},
    {"-mm --mmproj -mmu --mmproj-url --image --audio --video", "FILE",
     "pictures and sound as input", UNBUILT},

    {"--samplers --sampler-seq --sampling-seq", "LIST", "another order of samplers", UNBUILT},
    {"--top-nsigma --top-n-sigma --adaptive-target", "X", "this sampler", UNBUILT_UNLESS("-1")},
    {"--xtc-probability --dry-multiplier --dynatemp-range --mirostat", "X", "this sampler",
     UNBUILT_UNLESS("0")},
    {"--grammar --grammar-file -j --json-schema -jf --json-schema-file", "TEXT", "grammars",
     UNBUILT},
    {"--reasoning-budget", "N", "a limit on reasoning", UNBUILT_UNLESS("-1")},
    {"--reasoning-format", "FORMAT", "reasoning inside the answer",
     UNBUILT_UNLESS("auto deepseek")},
    {"--no-jinja --skip-chat-parsing --no-reasoning-preserve -sp --special --in-prefix-bos", NULL,
     "going round the template", UNBUILT_SWITCH},
    {"--in-prefix --in-suffix", "TEXT", "going round the template", UNBUILT},
    {"-bf --binary-file", "FILE", "input that is not text", UNBUILT},
    {"-o --output --output-file --log-file --log-prompts-dir", "FILE", "writing to a file",
     UNBUILT},
    {"--log-jsonl", NULL, "a log in JSON", UNBUILT_SWITCH},

    {"--hellaswag --winogrande --multiple-choice --kl-divergence", NULL, "this measure",
     UNBUILT_SWITCH},
    {"--save-all-logits --kl-divergence-base", "FILE", "this measure", UNBUILT},
    {"--ppl-stride --ppl-output-type", "N", "this measure", UNBUILT_UNLESS("0")},
    {0},
};
