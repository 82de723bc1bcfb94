// Pipelines are compiled by threads of their own from the moment that a plan foresees them, so that
// this overlaps the loading of weights.
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/log.h"
#include "device/vulkan/gpu.h"

enum { NAP_NANOSECONDS = 50 * 1000 * 1000, SECOND_NANOSECONDS = 1000 * 1000 * 1000 };

void pipelines_open(gpu *g, error *err) {
    pthread_mutex_init(&g->pipelines.lock, NULL);
    pthread_cond_init(&g->pipelines.changed, NULL);
    pipeline_cache_load(g);
    VkDescriptorSetLayoutBinding binding = {0, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1,
                                            VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .bindingCount = 1, .pBindings = &binding};
    VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .setLayoutCount = 1, .pSetLayouts = &g->set_layout};
    GPU_CREATE(g, CreateDescriptorSetLayout, &set, &g->set_layout, "starting", err);
    GPU_CREATE(g, CreatePipelineLayout, &layout, &g->layout, "starting", err);
}

void pipelines_close(gpu *g) {
    pipeline_store *store = &g->pipelines;
    pthread_mutex_lock(&store->lock);
    store->is_closing = true;
    pthread_cond_broadcast(&store->changed);
    pthread_mutex_unlock(&store->lock);
    for (int i = 0; i < store->worker_count; i++)
        pthread_join(store->workers[i], NULL);
    pthread_cond_destroy(&store->changed);
    pthread_mutex_destroy(&store->lock);

    pipeline_cache_close(g);
    for (size_t i = 0; i < store->all.count; i++)
        vk.DestroyPipeline(g->logical, store->all.items[i].handle, NULL);
    free(store->all.items);
    vk.DestroyPipelineLayout(g->logical, g->layout, NULL);
    vk.DestroyDescriptorSetLayout(g->logical, g->set_layout, NULL);
    *store = (pipeline_store){0};
}

static VkResult create_module(const gpu *g, const pipeline_key *key, VkShaderModule *made) {
    VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = key->code->bytes, .pCode = key->code->words};
    uint32_t *frozen = NULL;
    if (g->abilities.is_software)
        code.pCode = frozen = freeze_constants(key, &code.codeSize);
    VkResult result = code.pCode ? vk.CreateShaderModule(g->logical, &code, NULL, made)
                                 : VK_ERROR_OUT_OF_HOST_MEMORY;
    free(frozen);
    return result;
}

static VkResult create_pipeline(const gpu *g, pipeline *p, VkPipelineCache cache) {
    VkShaderModule module;
    VkResult result = create_module(g, &p->key, &module);
    if (result != VK_SUCCESS)
        return result;

    VkSpecializationMapEntry entries[MAX_CONSTANTS];
    for (uint32_t i = 0; i < MAX_CONSTANTS; i++)
        entries[i] = (VkSpecializationMapEntry){i, i * sizeof(uint32_t), sizeof(uint32_t)};
    VkSpecializationInfo constants = {MAX_CONSTANTS, entries, sizeof p->key.constants,
                                      p->key.constants};
    const abilities *a = &g->abilities;
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, NULL,
        a->subgroup};
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO, .flags = VK_PIPELINE_CREATE_DISPATCH_BASE,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  a->sets_subgroup_size ? &subgroup : NULL,
                  a->fills_subgroups ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
                                     : 0,
                  VK_SHADER_STAGE_COMPUTE_BIT, module, "main", &constants},
        .layout = g->layout};
    result = vk.CreateComputePipelines(g->logical, cache, 1, &info, NULL, &p->handle);
    p->handle = result == VK_SUCCESS ? p->handle : VK_NULL_HANDLE;
    vk.DestroyShaderModule(g->logical, module, NULL);
    return result;
}

// A failure that says nothing about the shader.
static bool is_passing(VkResult result) {
    return is_out_of_memory(result) || result == VK_ERROR_DEVICE_LOST;
}

// The lock is held on entry and on return, as in all that follows.
static void compile(gpu *g, size_t index) {
    pipeline_store *store = &g->pipelines;
    store->all.items[index].state = COMPILING;
    pipeline made = store->all.items[index];
    pthread_mutex_unlock(&store->lock);
    made.result = create_pipeline(g, &made, store->cache);
    // The cache may be what the driver stumbles on.
    if (made.result != VK_SUCCESS && made.result != VK_ERROR_DEVICE_LOST)
        made.result = create_pipeline(g, &made, VK_NULL_HANDLE);
    made.state = COMPILED;
    pthread_mutex_lock(&store->lock);
    store->all.items[index] = made;
    pthread_cond_broadcast(&store->changed);
}

static void *work(void *context) {
    gpu *g = context;
    pipeline_store *store = &g->pipelines;
    pthread_mutex_lock(&store->lock);
    while (!store->is_closing) {
        size_t next = 0;
        while (next < store->all.count && store->all.items[next].state != WAITING)
            next++;
        if (next < store->all.count)
            compile(g, next);
        else
            pthread_cond_wait(&store->changed, &store->lock);
    }
    pthread_mutex_unlock(&store->lock);
    return NULL;
}

// The count, if there is none.
static size_t index_of(const pipeline_store *store, const pipeline_key *key) {
    for (size_t i = 0; i < store->all.count; i++) {
        const pipeline_key *other = &store->all.items[i].key;
        if (other->code == key->code &&
            memcmp(other->constants, key->constants, sizeof key->constants) == 0)
            return i;
    }
    return store->all.count;
}

static void order(gpu *g, const pipeline_key *key, error *err) {
    pipeline_store *store = &g->pipelines;
    size_t index = index_of(store, key);
    pipeline *p = index < store->all.count ? &store->all.items[index] : LIST_ADD(&store->all, err);
    if (!p || (p->key.code && !is_out_of_memory(p->result)))
        return;
    *p = (pipeline){.key = *key, .state = WAITING};
    if (store->worker_count < MIN(MAX_WORKERS, omp_get_num_procs()))
        store->worker_count += !pthread_create(&store->workers[store->worker_count], NULL, work, g);
    pthread_cond_broadcast(&store->changed);
}

void pipelines_order(gpu *g, const launch *launches, size_t count, error *err) {
    pthread_mutex_lock(&g->pipelines.lock);
    for (size_t i = 0; i < count; i++)
        order(g, &launches[i].key, err);
    pthread_mutex_unlock(&g->pipelines.lock);
}

// The caller's thread compiles only if there is no other, since it must be free to stop.
static void nap_or_compile(gpu *g, size_t index) {
    pipeline_store *store = &g->pipelines;
    if (!store->worker_count) {
        compile(g, index);
        return;
    }
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += NAP_NANOSECONDS;
    until.tv_sec += until.tv_nsec / SECOND_NANOSECONDS;
    until.tv_nsec %= SECOND_NANOSECONDS;
    pthread_cond_timedwait(&store->changed, &store->lock, &until);
}

// Takes the lock itself, so that the caller's function for stopping runs without it.
static pipeline wait_for(gpu *g, const pipeline_key *key, error *err) {
    pipeline_store *store = &g->pipelines;
    pipeline found;
    do {
        pthread_mutex_lock(&store->lock);
        size_t index = index_of(store, key);
        if (store->all.items[index].state != COMPILED)
            nap_or_compile(g, index);
        found = store->all.items[index];
        pthread_mutex_unlock(&store->lock);
    } while (found.state != COMPILED && !device_is_stopped(&g->base, err));
    return found;
}

void pipelines_provide(gpu *g, const step *steps, launch *launches, size_t count, error *err) {
    double start = clock_seconds();
    pipelines_order(g, launches, count, err);
    for (size_t i = 0; i < count && !failed(err); i++) {
        pipeline p = wait_for(g, &launches[i].key, err);
        launches[i].pipeline = p.handle;
        if (failed(err) || gpu_check(g, p.result, "compiling it", err))
            continue;
        error_prefix(err, "the shader %s", p.key.code->name);
        if (!is_passing(p.result))
            device_refuse(&g->base, steps[launches[i].step_index].kernel, err->message);
    }
    if (clock_seconds() - start > 0.01)
        log_debug("waited %.2f s for pipelines", clock_seconds() - start);
}
