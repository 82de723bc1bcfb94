// Pipelines are compiled by threads of their own from the moment that a plan foresees them, so that
// this overlaps the loading of weights.
#include <omp.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "device/vulkan/gpu.h"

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
    if (!failed(err) &&
        vulkan_check(vk.CreateDescriptorSetLayout(g->logical, &set, NULL, &g->set_layout),
                     "starting", err))
        vulkan_check(vk.CreatePipelineLayout(g->logical, &layout, NULL, &g->layout), "starting",
                     err);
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
}

static VkResult create_pipeline(const gpu *g, pipeline *p) {
    VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = p->key.code->bytes, .pCode = p->key.code->words};
    VkShaderModule module;
    VkResult result = vk.CreateShaderModule(g->logical, &code, NULL, &module);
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
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  a->sets_subgroup_size ? &subgroup : NULL,
                  a->fills_subgroups ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
                                     : 0,
                  VK_SHADER_STAGE_COMPUTE_BIT, module, "main", &constants},
        .layout = g->layout};
    result = vk.CreateComputePipelines(g->logical, g->pipelines.cache, 1, &info, NULL, &p->handle);
    vk.DestroyShaderModule(g->logical, module, NULL);
    return result;
}

// The lock is held on entry and on return, as in all that follows.
static void compile_next_or_wait(gpu *g) {
    pipeline_store *store = &g->pipelines;
    if (store->started == store->all.count) {
        pthread_cond_wait(&store->changed, &store->lock);
        return;
    }
    size_t index = store->started++;
    pipeline made = store->all.items[index];
    pthread_mutex_unlock(&store->lock);
    made.result = create_pipeline(g, &made);
    made.is_done = true;
    pthread_mutex_lock(&store->lock);
    store->all.items[index] = made;
    pthread_cond_broadcast(&store->changed);
}

static void *work(void *context) {
    gpu *g = context;
    pthread_mutex_lock(&g->pipelines.lock);
    while (!g->pipelines.is_closing)
        compile_next_or_wait(g);
    pthread_mutex_unlock(&g->pipelines.lock);
    return NULL;
}

// Returns the index of the key's pipeline, which joins the queue if it is new.
static size_t order(gpu *g, const pipeline_key *key, error *err) {
    pipeline_store *store = &g->pipelines;
    for (size_t i = 0; i < store->all.count; i++) {
        const pipeline_key *other = &store->all.items[i].key;
        if (other->code == key->code &&
            memcmp(other->constants, key->constants, sizeof key->constants) == 0)
            return i;
    }
    pipeline *added = LIST_ADD(&store->all, err);
    if (!added)
        return 0;
    *added = (pipeline){.key = *key};
    if (store->worker_count < MIN(MAX_WORKERS, omp_get_num_procs() - 1))
        store->worker_count += !pthread_create(&store->workers[store->worker_count], NULL, work, g);
    pthread_cond_broadcast(&store->changed);
    return store->all.count - 1;
}

void pipelines_order(gpu *g, const launch *launches, size_t count, error *err) {
    pthread_mutex_lock(&g->pipelines.lock);
    for (size_t i = 0; i < count; i++)
        order(g, &launches[i].key, err);
    pthread_mutex_unlock(&g->pipelines.lock);
}

void pipelines_provide(gpu *g, launch *launches, size_t count, error *err) {
    pipeline_store *store = &g->pipelines;
    double start = clock_seconds();
    pipelines_order(g, launches, count, err);
    pthread_mutex_lock(&store->lock);
    for (size_t i = 0; i < count && !failed(err); i++) {
        size_t index = order(g, &launches[i].key, err);
        while (!store->all.items[index].is_done)
            compile_next_or_wait(g);
        const pipeline *p = &store->all.items[index];
        launches[i].pipeline = p->handle;
        if (!vulkan_check(p->result, "compiling it", err))
            error_prefix(err, "the shader %s", p->key.code->name);
    }
    pthread_mutex_unlock(&store->lock);
    if (clock_seconds() - start > 0.01)
        log_debug("waited %.2f s for pipelines", clock_seconds() - start);
}
