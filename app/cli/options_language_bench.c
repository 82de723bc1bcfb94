// llama-bench's flags.
#include "option_rows.h"

enum { MOST_TOKENS = 1 << 24 };

const option_row language_bench_rows[] = {
    {"-m --model", "LIST", "Language models: files, folders or sets that 'pumice pull' lists",
     STORED(KIND_LIST, model)},
    {"-p --n-prompt", "LIST", "Tokens of a prompt; 0 leaves the test out (default: 512)",
     RANGES(tests.prompts, 0, MOST_TOKENS)},
    {"-n --n-gen", "LIST", "Tokens to generate; 0 leaves the test out (default: 128)",
     RANGES(tests.generations, 0, MOST_TOKENS)},
    {"-pg", "P,N", "A prompt and generation, timed as one", STORED(KIND_PAIR, tests.pairs),
     .highest = MOST_TOKENS},
    {"-d --n-depth", "LIST", "Tokens that the cache holds before a test (default: 0)",
     RANGES(tests.depths, 0, MOST_TOKENS)},
    {"-c --ctx-size", "LIST", "The context (default: 0, which is what the longest test needs)",
     RANGES(tests.contexts, 0, MOST_TOKENS)},
    {"-b --batch-size", "LIST", "A limit on the micro-batch (default: 2048)",
     RANGES(tests.batches, 1, MOST_TOKENS)},
    {"-ub --ubatch-size", "LIST", "The most tokens of one run (default: chosen for the device)",
     RANGES(tests.micro_batches, 1, MOST_TOKENS)},
    {"-ctk --cache-type-k", "LIST", "The type of the cache's keys (default: f16)",
     STORED(KIND_LIST, tests.key_types), .choices = "f16 q8_0"},
    {"-ctv --cache-type-v", "LIST", "That of its values; if the two differ, both are f16",
     STORED(KIND_LIST, tests.value_types), .choices = "f16 q8_0"},
    {"-fa --flash-attn", "LIST", "Only recorded, since attention is always fused",
     STORED(KIND_LIST, tests.attentions), .choices = "0 1 on off auto"},
    {"-ngl --n-gpu-layers", "LIST", "Layers on the GPU (default: -1, which is all that fit)",
     RANGES(tests.device_layers, -1, INT_MAX)},
    {"-ncmoe --n-cpu-moe", "LIST", "Layers whose experts stay on the CPU (default: 0)",
     RANGES(tests.host_expert_layers, 0, INT_MAX)},
    {"-dev --device", "LIST", "In place of --backend: Vulkan0, Vulkan0/Vulkan1, none or auto",
     STORED(KIND_LIST, device_names)},
    {"-t --threads", "LIST", "For the CPU (default: one per physical core)",
     RANGES(tests.threads, -1, 4096)},
    {"-r --repetitions --repeats", "N", "Runs of each test (default: 5)",
     INTEGER(tests.repeats, 1, MAX_TEST_REPEATS)},
    {"--no-warmup", NULL, "Leave out the run before each test", SWITCH(tests.skips_warm_up)},
    {"--delay", "N", "Seconds to wait before each test (default: 0)",
     INTEGER(tests.delay, 0, INT_MAX)},
    {"-o --output", "FORMAT", "Of the results (default: md)", TEXT(tests.format),
     .choices = "md json jsonl csv"},
    {"--progress", NULL, "Log each test as it starts", SWITCH(tests.shows_progress)},
    {"--profile", NULL, "Show each kernel's time for a prompt and a token", SWITCH(wants_profile)},
    {"--compare", "A B", "Time nothing, and compare two files of -o json or jsonl",
     PATH(tests.compared)},
    {0},
};

const option_row language_bench_idle_rows[] = {
    {"--prio --poll --cpu-strict -C --cpu-mask --numa", "TEXT", "The system places the threads",
     IDLE(KIND_TEXT)},
    {"-mmp --mmap -dio --direct-io -lm --load-mode -lzm --lazy-mode --repack --no-host -nopo "
     "--no-op-offload -fitt --fit-target -fitc --fit-ctx",
     "TEXT", "pumice places weights and buffers by itself", IDLE(KIND_TEXT)},
    {"--offline", NULL, "A benchmark downloads nothing", IDLE(KIND_SWITCH)},
    {0},
};

const option_row language_bench_unbuilt_rows[] = {
    {"-oe --output-err", "FORMAT", "results on standard error", UNBUILT_UNLESS("none")},
    {"-sm --split-mode", "MODE", "a split other than by layers", UNBUILT_UNLESS("layer")},
    {"-ts --tensor-split", "LIST", "choosing each device's share", UNBUILT_UNLESS("0")},
    {"-mg --main-gpu", "N", "picking a GPU other than by -dev", UNBUILT_UNLESS("0")},
    {"-ot --override-tensor", "LIST", "placing single tensors", UNBUILT},
    {"-nkvo --no-kv-offload", "N", "a cache apart from its layer", UNBUILT_UNLESS("0")},
    {"-embd --embeddings", "N", "embeddings", UNBUILT_UNLESS("0")},
    {"-hf -hfr --hf-repo -hff --hf-file -hft --hf-token", "TEXT", "downloading any repository",
     UNBUILT},
    {"-rpc --rpc", "LIST", "remote devices", UNBUILT},
    {0},
};
