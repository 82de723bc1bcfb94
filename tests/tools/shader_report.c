// shader_report [--tier NAME] [--only PART_OF_KERNEL_NAME]
// Compiles, on a RADV device, every pipeline that the planner picks for a Z-Image step and a VAE
// decode of the true size, and those of cached attention and the delta net, and prints what each
// uses. Fails if any spills. It allocates and runs nothing on the device, so the driver's stand-in
// for an absent card will do.
#include <dlfcn.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/vulkan/gpu.h"
#include "image/stages.h"
#include "weights/synthetic.h"

enum { LATENT_SIDE = 128, TEXT_ROWS = 24, MAX_EXTENSIONS = 32, MAX_STATISTICS = 64 };

// As RADV names them.
static const struct {
    const char *name, *heading;
    bool must_be_zero;
} columns[] = {
    {"VGPRs", "VGPRs", false},
    {"SGPRs", "SGPRs", false},
    {"Spilled VGPRs", "V spill", true},
    {"Spilled SGPRs", "S spill", true},
    {"Scratch size", "scratch", true},
    {"LDS size", "shared", false},
    {"Subgroups per SIMD", "waves", false},
};

typedef struct {
    const gpu_kernel *kernel;
    launch first;
} variant;

typedef LIST(variant) variant_list;

static vulkan_api driver; // `vk`, before two of its functions are wrapped

static VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                              const VkAllocationCallbacks *allocator, VkDevice *made) {
    const char *names[MAX_EXTENSIONS] = {VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME};
    if (info->enabledExtensionCount >= MAX_EXTENSIONS)
        return VK_ERROR_TOO_MANY_OBJECTS;
    for (uint32_t i = 0; i < info->enabledExtensionCount; i++)
        names[i + 1] = info->ppEnabledExtensionNames[i];
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
        (void *)info->pNext, VK_TRUE};
    VkDeviceCreateInfo extended = *info;
    extended.pNext = &feature;
    extended.enabledExtensionCount++;
    extended.ppEnabledExtensionNames = names;
    return driver.CreateDevice(physical, &extended, allocator, made);
}

static VkResult create_pipelines(VkDevice logical, VkPipelineCache cache, uint32_t count,
                                 const VkComputePipelineCreateInfo *infos,
                                 const VkAllocationCallbacks *allocator, VkPipeline *made) {
    VkResult result = VK_SUCCESS;
    for (uint32_t i = 0; i < count && result == VK_SUCCESS; i++) {
        VkComputePipelineCreateInfo info = infos[i];
        info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
        result = driver.CreateComputePipelines(logical, cache, 1, &info, allocator, &made[i]);
    }
    return result;
}

// Only as much of a device as planning and compiling need: the stand-in cannot make a fence.
static void open_compiler(gpu *g, const pumice_device_options *options, error *err) {
    if (!find_devices(options, &g->abilities, 1) ||
        !strstr(g->abilities.info.description, "RADV")) {
        fail(err, "the first Vulkan device is not RADV's; see `make radv`");
        return;
    }
    driver = vk;
    vk.CreateDevice = create_device;
    vk.CreateComputePipelines = create_pipelines;
    g->base = (device){.backend = &vulkan_backend,
                       .info = g->abilities.info,
                       .largest_buffer = INT32_MAX,
                       .narrow_type = TYPE_BF16};
    g->logical = create_logical_device(&g->abilities, err);
    pipelines_open(g, err);
}

static void add_variant(variant_list *list, const variant *v, error *err) {
    const pipeline_key *key = &v->first.key;
    for (const variant *other = list->items; other < list->items + list->count; other++)
        if (other->kernel == v->kernel && other->first.key.code == key->code &&
            memcmp(other->first.key.constants, key->constants, sizeof key->constants) == 0)
            return;
    variant *added = LIST_ADD(list, err);
    if (added)
        *added = *v;
}

static void add_passes(const gpu *g, const step *s, variant_list *list, error *err) {
    const gpu_kernel *k = (const gpu_kernel *)s->kernel;
    launch passes[MAX_PASSES] = {0};
    for (int i = 0, count = k->prepare(&g->abilities, s, passes); i < count; i++) {
        passes[i].key.code = passes[i].key.code ? passes[i].key.code : k->code;
        passes[i].key.constants[1] = g->abilities.subgroup;
        add_variant(list, &(variant){k, passes[i]}, err);
    }
}

static void add_adapted(const gpu *g, step s, variant_list *list, error *err) {
    product_step *p = &s.product;
    p->term.x.values = activation_matrix(0, s.kernel->term_operand, p->out.rows, TERM_MULTIPLE);
    p->term.w.values = activation_matrix(0, s.kernel->term_operand, p->out.cols, TERM_MULTIPLE);
    if (p->up.values.rows)
        p->up_term = p->term;
    add_passes(g, &s, list, err);
}

// With the other tilings of each step's shader, since tuning on a real card may pick any.
static void add_steps(const gpu *g, const plan *p, variant_list *list, error *err) {
    size_t count;
    const step *steps = plan_repeated_steps(p, &count);
    for (const step *s = steps; s < steps + count; s++) {
        const gpu_kernel *planned = (const gpu_kernel *)s->kernel, *k;
        for (size_t row = 0; (k = gpu_kernel_at(row)); row++) {
            step tiled = *s;
            tiled.kernel = &k->base;
            if (k->code == planned->code && k->base.op == s->op && k->needs == planned->needs &&
                vulkan_backend.accepts(&g->base, &k->base, &tiled))
                add_passes(g, &tiled, list, err);
        }
        if (s->kernel->folds_terms)
            add_adapted(g, *s, list, err);
    }
}

static stage z_image_stage(const network *net, latent_shape latent, error *err) {
    const weight *text_input = network_weight(net, z_image_family.width_matrix);
    return denoiser_stage(net, &(denoiser_form){latent, TEXT_ROWS, .text_cols = text_input->cols},
                          err);
}

static void add_network(gpu *g, network_role role, value_type type, variant_list *list,
                        error *err) {
    synthetic_kind kind = role == ROLE_VAE ? SYNTHETIC_FLUX1_DECODER : SYNTHETIC_Z_IMAGE;
    checkpoint *file = checkpoint_synthetic(kind, type, role == ROLE_VAE ? 0 : 2, err);
    const network *net = file ? checkpoint_network(file, role, err) : NULL;
    const arrangement whole = {{&g->base}, .device_count = 1};
    latent_shape latent = {z_image_family.channels, LATENT_SIDE, LATENT_SIDE};
    static const precision precisions[] = {PRECISION_EXACT, PRECISION_FAST};
    for (size_t i = 0; i < COUNT(precisions) && !failed(err); i++) {
        g->base.precision = precisions[i];
        stage s =
            role == ROLE_VAE ? decoder_stage(net, latent, 0, err) : z_image_stage(net, latent, err);
        plan *p = plan_compile(&whole, s.output, err);
        if (p)
            add_steps(g, p, list, err);
        plan_free(p);
        stage_free(&s);
    }
    checkpoint_close(file);
}

static void add_first_row(const gpu *g, step s, variant_list *list, error *err) {
    const gpu_kernel *k;
    for (size_t row = 0; (k = gpu_kernel_at(row)); row++) {
        s.kernel = &k->base;
        if (k->base.op == s.op && !(k->needs & ~g->abilities.can) &&
            vulkan_backend.accepts(&g->base, s.kernel, &s)) {
            add_passes(g, &s, list, err);
            return;
        }
    }
}

// The layers that remember, in the shapes of Qwen3 30B-A3B, gpt-oss and Qwen3.5 35B-A3B.
static void add_sequences(const gpu *g, int rows, variant_list *list, error *err) {
    enum { WIDTH = 4096, KEY_WIDTH = 512 };
    matrix out = activation_matrix(0, TYPE_F32, rows, WIDTH);
    for (int size = 64; size <= MAX_CACHED_HEAD_SIZE; size *= 2) {
        step s = {OP_CACHED_ATTENTION,
                  .cached = {.k = activation_matrix(0, TYPE_F32, rows, KEY_WIDTH),
                             .out = out,
                             .cache_type = TYPE_F16,
                             .head_size = size,
                             .is_one_sequence = true}};
        add_first_row(g, s, list, err);
        s.cached.cache_type = TYPE_Q8_0;
        add_first_row(g, s, list, err);
    }
    delta_net_step delta = {.qkv = activation_matrix(0, TYPE_F32, rows, 2 * WIDTH),
                            .out = out,
                            .head_size = 128,
                            .key_heads = 16,
                            .is_one_sequence = true};
    add_first_row(g, (step){OP_DELTA_NET, .delta = delta}, list, err);
}

static void add_experts(const gpu *g, int rows, variant_list *list, error *err) {
    static const struct {
        value_type type;
        int width, hidden, experts, chosen;
    } models[] = {{TYPE_Q4_K, 2048, 768, 128, 8},
                  {TYPE_Q6_K, 2048, 512, 256, 8},
                  {TYPE_IQ2_S, 2048, 768, 128, 8},
                  {TYPE_MXFP4, 2880, 2880, 32, 4}};
    for (size_t i = 0; i < COUNT(models); i++) {
        int width = models[i].width, hidden = models[i].hidden, count = models[i].experts;
        value_type type = models[i].type;
        matrix x = activation_matrix(0, TYPE_F32, rows, width);
        matrix up = {0, type_bytes(type, width), count * hidden, width, type};
        matrix down = {0, type_bytes(type, hidden), count * width, hidden, type};
        experts_step e = {.x = x,
                          .logits = activation_matrix(0, TYPE_F32, rows, count),
                          .gate.values = up,
                          .up.values = up,
                          .down.values = down,
                          .out = x,
                          .chosen = models[i].chosen,
                          .hidden = hidden};
        add_first_row(g, (step){OP_EXPERTS, .experts = e}, list, err);
        product_step p = {.x.values = x, .w.values = up, .out = x};
        if (rows <= MATVEC_ROWS)
            add_first_row(g, (step){OP_MATVEC, .product = p}, list, err);
    }
}

static PFN_vkGetPipelineExecutableStatisticsKHR statistics_function(void) {
    void *symbol = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
    PFN_vkGetInstanceProcAddr find;
    memcpy(&find, &symbol, sizeof find);
    return (PFN_vkGetPipelineExecutableStatisticsKHR)find(vk.instance,
                                                          "vkGetPipelineExecutableStatisticsKHR");
}

static void read_statistics(const gpu *g, VkPipeline pipeline, uint64_t *values, error *err) {
    VkPipelineExecutableStatisticKHR all[MAX_STATISTICS];
    uint32_t count = COUNT(all);
    for (uint32_t i = 0; i < count; i++)
        all[i] = (VkPipelineExecutableStatisticKHR){
            .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
    VkPipelineExecutableInfoKHR info = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                        .pipeline = pipeline};
    vulkan_check(statistics_function()(g->logical, &info, &count, all), "reading statistics", err);
    for (size_t c = 0; c < COUNT(columns) && !failed(err); c++) {
        uint32_t i = 0;
        while (i < count && strcmp(all[i].name, columns[c].name) != 0)
            i++;
        if (i == count)
            fail(err, "the driver does not report '%s'", columns[c].name);
        else
            values[c] = all[i].value.u64;
    }
}

static void print_constants(const pipeline_key *key) {
    for (int i = 2; i < MAX_CONSTANTS; i++)
        if (key->constants[i])
            printf(" %d=%u", i, key->constants[i]);
}

// Returns whether it spills.
static bool print_variant(gpu *g, variant *v, error *err) {
    uint64_t values[COUNT(columns)] = {0};
    pipelines_provide(g, &(step){.kernel = &v->kernel->base}, &v->first, 1, err);
    if (!failed(err))
        read_statistics(g, v->first.pipeline, values, err);
    if (failed(err))
        return false;
    bool spills = false;
    printf("%-26s %7u", v->kernel->base.name, v->first.key.constants[0]);
    for (size_t c = 0; c < COUNT(columns); c++) {
        printf(" %7llu", (unsigned long long)values[c]);
        spills |= columns[c].must_be_zero && values[c];
    }
    putchar(' ');
    print_constants(&v->first.key);
    puts(spills ? "  SPILLS" : "");
    return spills;
}

static void print_report(gpu *g, variant_list *list, const char *only, error *err) {
    const abilities *a = &g->abilities;
    printf("\n%s, tier %s, subgroups of %u\n%-26s %7s", a->info.description, a->info.tier,
           a->subgroup, "kernel", "threads");
    for (size_t c = 0; c < COUNT(columns); c++)
        printf(" %7s", columns[c].heading);
    puts("  constants");

    int spilling = 0;
    const gpu_kernel *k;
    for (size_t row = 0; (k = gpu_kernel_at(row)); row++)
        for (size_t i = 0; i < list->count && !failed(err); i++)
            if (list->items[i].kernel == k && strstr(k->base.name, only))
                spilling += print_variant(g, &list->items[i], err);
    if (spilling)
        fail(err, "pipelines that spill: %d", spilling);
}

int main(int argc, char **argv) {
    static const struct option flags[] = {
        {"tier", required_argument, NULL, 't'}, {"only", required_argument, NULL, 'o'}, {0}};
    pumice_device_options options = {0};
    const char *only = "";
    int letter;
    while ((letter = getopt_long(argc, argv, "", flags, NULL)) == 't' || letter == 'o')
        *(letter == 't' ? &options.tier : &only) = optarg;
    if (letter != -1 || optind != argc || (options.tier && !is_vulkan_tier(options.tier))) {
        fputs("usage: shader_report [--tier NAME] [--only PART_OF_KERNEL_NAME]\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);

    error err = {0};
    gpu g = {0};
    variant_list list = {0};
    open_compiler(&g, &options, &err);
    static const value_type types[] = {TYPE_BF16, TYPE_Q8_0, TYPE_Q4_0};
    for (size_t i = 0; i < COUNT(types) && !failed(&err); i++)
        add_network(&g, ROLE_DIFFUSION, types[i], &list, &err);
    if (!failed(&err))
        add_network(&g, ROLE_VAE, TYPE_F32, &list, &err);
    static const int tokens[] = {1, 8, 512};
    for (size_t i = 0; i < COUNT(tokens) && !failed(&err); i++) {
        add_sequences(&g, tokens[i], &list, &err);
        add_experts(&g, tokens[i], &list, &err);
    }
    add_experts(&g, 2048, &list, &err);
    if (!failed(&err))
        print_report(&g, &list, only, &err);

    free(list.items);
    if (g.logical) {
        pipelines_close(&g);
        vk.DestroyDevice(g.logical, NULL);
    }
    if (failed(&err))
        fprintf(stderr, "shader_report: %s\n", err.message);
    return failed(&err);
}
