// A language model's settings, from GGUF metadata or config.json. Every number is bounded.
#include <math.h>
#include <string.h>

#include "weights/language_kinds.h"

#define REQUIRED NAN

enum { MAX_LAYERS = 1024, MAX_CONTEXT = 1 << 24, MAX_WIDTH = 1 << 20, MAX_HEADS = 1024 };

// What the kernels implement.
enum { HEAD_STEP = 32, LARGEST_HEAD = 256, TURN_STEP = 16, MOST_CHOSEN = 16, TAPS = 4 };

// Either of the two sources.
typedef struct {
    metadata_table metadata;
    const char *prefix; // of its keys; NULL for `object`
    const json *object;
    error *err;
} source;

typedef struct {
    char text[96];
} full_key;

static full_key key_in(source in, const char *key) {
    full_key full;
    snprintf(full.text, sizeof full.text, "%s%s%s", in.prefix ? in.prefix : "",
             in.prefix ? "." : "", key);
    return full;
}

// A null or an empty list stands for a value that is not set.
static const json *member_of(const json *object, const char *key) {
    const json *value = json_member(object, key);
    bool is_set = json_text(value) || json_count(value) || !isnan(json_any_number(value, NAN)) ||
                  json_flag(value, true) == json_flag(value, false);
    return is_set ? value : NULL;
}

static bool has(source in, const char *key) {
    return in.prefix ? find_metadata(in.metadata, key_in(in, key).text) != NULL
                     : member_of(in.object, key) != NULL;
}

// GGUF may give a number for each layer; they must be equal. NaN for anything else.
static double entry_value(const metadata_entry *entry) {
    double first = entry_number(entry, 0, NAN);
    for (uint64_t i = 1; i < entry->count && !isnan(first); i++)
        first = entry_number(entry, i, NAN) == first ? first : NAN;
    return first;
}

// Returns `least` after any error, so that arithmetic on the result stays sound.
static double number(source in, const char *key, double least, double most, double otherwise) {
    full_key full = key_in(in, key);
    double value = !has(in, key) ? otherwise
                   : in.prefix   ? entry_value(find_metadata(in.metadata, full.text))
                                 : json_any_number(json_member(in.object, key), NAN);
    if (isnan(value))
        fail(in.err, "%s is %s", full.text, has(in, key) ? "not one number" : "missing");
    else if (least == most && value != least)
        fail(in.err, "%s is %g; pumice implements only %g", full.text, value, least);
    else if (value < least || value > most)
        fail(in.err, "%s is %.10g; pumice implements %.10g to %.10g", full.text, value, least,
             most);
    return failed(in.err) ? least : value;
}

static int multiple(source in, const char *key, int step, int least, int most, double otherwise) {
    double value = number(in, key, least, most, otherwise);
    if (fmod(value, step) != 0)
        fail(in.err, "%s is %g; pumice implements multiples of %d", key_in(in, key).text, value,
             step);
    return failed(in.err) ? least : (int)value;
}

static int whole(source in, const char *key, int least, int most, double otherwise) {
    return multiple(in, key, 1, least, most, otherwise);
}

static void require_usual(source in, const char *key, double usual) {
    number(in, key, usual, usual, usual);
}

static const char *word(source in, const char *key, const char *otherwise) {
    if (!has(in, key))
        return otherwise;
    const char *text = in.prefix ? find_metadata(in.metadata, key_in(in, key).text)->text
                                 : json_text(json_member(in.object, key));
    if (!text)
        fail(in.err, "%s is not a text", key_in(in, key).text);
    return text ? text : otherwise;
}

static void refuse_word(source in, const char *key, const char *value) {
    fail(in.err, "%s is \"%.40s\", which pumice does not implement", key_in(in, key).text, value);
}

static int head_size(source in, const char *key, const char *width_key, const char *heads_key) {
    double usual = has(in, key) ? REQUIRED
                                : (double)whole(in, width_key, 1, MAX_WIDTH, REQUIRED) /
                                      whole(in, heads_key, 1, MAX_HEADS, REQUIRED);
    return multiple(in, key, HEAD_STEP, HEAD_STEP, LARGEST_HEAD, usual);
}

static double rope_base(source in, const char *key, double otherwise) {
    return number(in, key, 2, 1e12, otherwise);
}

// YaRN's ramp runs between the two pairs of channels that make beta turns in the original context.
// This moves one end to a whole pair, and gives the turns there.
static double rounded_turns(const language_settings *s, double turns, double (*to_whole)(double)) {
    double most_turns = s->rope_original_context / (2 * M_PI), pairs = s->turned_channels / 2.0;
    double pair = to_whole(pairs * log(most_turns / turns) / log(s->rope_base));
    return most_turns / pow(s->rope_base, pair / pairs);
}

static void read_yarn_ramp(source in, const char *fast_key, const char *slow_key, bool is_rounded,
                           language_settings *s) {
    s->yarn_beta_slow = number(in, slow_key, 1e-3, 1e4, 1);
    s->yarn_beta_fast = number(in, fast_key, 1.001 * s->yarn_beta_slow, 1e5, 32);
    if (is_rounded) {
        s->yarn_beta_fast = rounded_turns(s, s->yarn_beta_fast, floor);
        s->yarn_beta_slow = rounded_turns(s, s->yarn_beta_slow, ceil);
    }
}

// GGUF

static void read_gguf_scaling(source in, const language_kind *kind, language_settings *s) {
    const char *type = word(in, "rope.scaling.type", "linear");
    const char *key = has(in, "rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
    bool is_scaled = strcmp(type, "none") != 0 && number(in, key, 0, 1e6, 0) != 0;
    s->rope_factor = is_scaled ? number(in, key, 1, 1e6, REQUIRED) : 1;
    require_usual(in, "rope.scaling.attn_factor", 1);
    if (strcmp(type, "yarn") == 0) {
        s->rope_original_context =
            whole(in, "rope.scaling.original_context_length", 1, MAX_CONTEXT, s->trained_context);
        // The file does not say so, but of these makers' configurations only gpt-oss's is
        // unrounded.
        read_yarn_ramp(in, "rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_slow",
                       kind->arch != ARCH_GPT_OSS, s);
        require_usual(in, "rope.scaling.yarn_attn_factor", 1);
        require_usual(in, "rope.scaling.yarn_ext_factor", 1);
        require_usual(in, "rope.scaling.yarn_log_multiplier", 0);
    } else if (strcmp(type, "none") != 0 && strcmp(type, "linear") != 0) {
        refuse_word(in, "rope.scaling.type", type);
    }
}

language_header read_gguf_settings(const language_kind *kind, metadata_table metadata, error *err) {
    source in = {.metadata = metadata, .prefix = kind->name, .err = err};
    language_settings s = {.architecture = kind->name, .turns_pairs = kind->arch == ARCH_LLAMA};
    int blocks = whole(in, "block_count", 1, MAX_LAYERS, REQUIRED);
    s.layers = blocks - whole(in, "nextn_predict_layers", 0, blocks - 1, 0);
    s.trained_context = whole(in, "context_length", 1, MAX_CONTEXT, REQUIRED);
    s.epsilon = (float)number(in, "attention.layer_norm_rms_epsilon", 1e-20, 1, REQUIRED);
    s.head_size = head_size(in, "attention.key_length", "embedding_length", "attention.head_count");
    require_usual(in, "attention.value_length", s.head_size);

    s.turned_channels =
        multiple(in, "rope.dimension_count", TURN_STEP, TURN_STEP, s.head_size, s.head_size);
    s.rope_base = rope_base(in, "rope.freq_base", 1e4);
    read_gguf_scaling(in, kind, &s);

    if (kind->has_experts) {
        int count = whole(in, "expert_count", 1, MAX_WIDTH, REQUIRED);
        s.chosen_experts = whole(in, "expert_used_count", 1, MIN(count, MOST_CHOSEN), REQUIRED);
    } else {
        require_usual(in, "expert_count", 0);
    }
    if (kind->has_window)
        s.window = whole(in, "attention.sliding_window", 1, MAX_CONTEXT, REQUIRED);
    language_header header = {.draft_layers = blocks - s.layers};
    if (kind->has_delta_net) {
        header.delta_value_cols = whole(in, "ssm.inner_size", 1, MAX_WIDTH, REQUIRED);
        s.key_heads = whole(in, "ssm.group_count", 1, MAX_HEADS, REQUIRED);
        require_usual(in, "ssm.conv_kernel", TAPS);
    }
    header.settings = s;
    return header;
}

// config.json

// Llama 3 divides the slow frequencies by a factor, keeps the fast ones, and blends between.
static const float *llama3_divisors(source in, const language_settings *s, arena *pool) {
    double factor = number(in, "factor", 1, 1e6, REQUIRED);
    double context = whole(in, "original_max_position_embeddings", 1, MAX_CONTEXT, REQUIRED);
    double few = number(in, "low_freq_factor", 1e-3, 1e4, REQUIRED);
    double many = number(in, "high_freq_factor", few, 1e5, REQUIRED);
    int pairs = s->turned_channels / 2;
    float *divisors = ARENA_NEW(pool, float, (size_t)pairs, in.err);
    for (int i = 0; divisors && i < pairs; i++) {
        double turns = context / (2 * M_PI * pow(s->rope_base, (double)i / pairs));
        double kept = turns <= few ? 0 : turns >= many ? 1 : (turns - few) / (many - few);
        divisors[i] = (float)(1 / ((1 - kept) / factor + kept));
    }
    return divisors;
}

static void read_config_yarn(source rope, language_settings *s) {
    static const char *const unusual[] = {"attention_factor", "mscale", "mscale_all_dim"};
    s->rope_factor = number(rope, "factor", 1, 1e6, REQUIRED);
    s->rope_original_context =
        whole(rope, "original_max_position_embeddings", 1, MAX_CONTEXT, s->trained_context);
    read_yarn_ramp(rope, "beta_fast", "beta_slow",
                   json_flag(json_member(rope.object, "truncate"), true), s);
    for (size_t i = 0; i < COUNT(unusual); i++)
        if (has(rope, unusual[i]))
            fail(rope.err, "it gives YaRN an %s, which pumice does not implement", unusual[i]);
}

// transformers 5 writes rope_parameters; before, the base stood outside rope_scaling.
static void read_config_rope(source in, language_header *header, arena *pool) {
    language_settings *s = &header->settings;
    const char *place = has(in, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    source rope = {.object = member_of(in.object, place), .err = in.err};
    require_usual(in, "partial_rotary_factor", 1);
    require_usual(rope, "partial_rotary_factor", 1);
    s->turned_channels = s->head_size;
    s->rope_base = rope_base(rope, "rope_theta", rope_base(in, "rope_theta", 1e4));
    s->rope_factor = 1;

    const char *type = word(rope, "rope_type", word(rope, "type", "default"));
    if (strcmp(type, "llama3") == 0)
        header->rope_divisors = llama3_divisors(rope, s, pool);
    else if (strcmp(type, "yarn") == 0)
        read_config_yarn(rope, s);
    else if (strcmp(type, "linear") == 0)
        s->rope_factor = number(rope, "factor", 1, 1e6, REQUIRED);
    else if (strcmp(type, "default") != 0)
        refuse_word(rope, "rope_type", type);
}

language_header read_config(const language_kind *kind, const json *config, arena *pool,
                            error *err) {
    source in = {.object = config, .err = err};
    bool is_tied = json_flag(json_member(config, "tie_word_embeddings"), false);
    language_header header = {.output = is_tied ? OUTPUT_TIED : OUTPUT_OWN};
    language_settings *s = &header.settings;
    s->architecture = kind->name;
    s->layers = whole(in, "num_hidden_layers", 1, MAX_LAYERS, REQUIRED);
    s->trained_context = whole(in, "max_position_embeddings", 1, MAX_CONTEXT, REQUIRED);
    s->epsilon = (float)number(in, "rms_norm_eps", 1e-20, 1, REQUIRED);
    s->head_size = head_size(in, "head_dim", "hidden_size", "num_attention_heads");
    read_config_rope(in, &header, pool);

    const char *activation = word(in, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0)
        refuse_word(in, "hidden_act", activation);
    if (json_flag(json_member(config, "use_sliding_window"), false))
        refuse_word(in, "use_sliding_window", "true");
    return header;
}
