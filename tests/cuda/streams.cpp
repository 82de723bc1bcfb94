// The stand-in's streams, events and graphs. Work is done only when the host waits for it.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <memory>

#include "driver.h"

namespace {

struct node;
using node_link = std::shared_ptr<node>;

struct node {
    std::function<void(node &)> work;
    std::vector<node_link> after;
    bool is_kernel = false, is_dependent = false, is_done = false;
    uint32_t overlaps_from = 0;
    std::chrono::steady_clock::time_point end;
};

} // namespace

struct CUgraph_st {
    CUstream origin;
    std::vector<node_link> nodes;
    bool is_spoilt;
};

struct CUgraphExec_st {
    std::vector<node_link> nodes;
};

struct CUstream_st {
    std::vector<node_link> ends, ends_outside; // of the capture, during one
    CUgraph capture;
};

struct CUevent_st {
    unsigned flags;
    node_link mark;
    bool is_captured;
    CUgraph capture;
};

using namespace stand_in;

namespace {

std::set<CUstream> streams;
std::set<CUevent> events;
uint32_t launch_count;

// The kernel that a launch may overlap: the one before it on its stream, with no wait between.
node *kernel_before(const node &n) {
    if (n.after.size() != 1)
        return nullptr;
    return n.after[0]->is_kernel ? n.after[0].get()
           : n.after[0]->work    ? nullptr
                                 : kernel_before(*n.after[0]);
}

// Does all that `goal` comes after, taking any of the ways back first.
void complete(const node_link &goal, bool is_lost = false) {
    std::vector<node_link> path = {goal};
    while (!path.empty()) {
        node &n = *path.back();
        std::vector<node_link> undone;
        for (const node_link &earlier : n.after)
            if (!earlier->is_done)
                undone.push_back(earlier);
        if (!undone.empty()) {
            path.push_back(undone[emulator::random_below((uint32_t)undone.size())]);
            continue;
        }
        if (!n.is_done && n.work && !is_lost)
            n.work(n);
        // An event between two kernels does not part them.
        if (node *before = n.work ? nullptr : kernel_before(n)) {
            n.is_kernel = true;
            n.overlaps_from = before->overlaps_from;
        }
        n.end = n.is_done ? n.end : std::chrono::steady_clock::now();
        n.is_done = true;
        n.work = nullptr;
        n.after.clear();
        path.pop_back();
    }
}

node_link enqueue(CUstream stream, std::function<void(node &)> work) {
    REQUIRE(streams.count(stream));
    node_link made = std::make_shared<node>();
    made->work = std::move(work);
    made->after = stream->ends;
    stream->ends = {made};
    if (stream->capture)
        stream->capture->nodes.push_back(made);
    return made;
}

void collect(const node_link &last, std::set<node *> &reached) {
    if (reached.insert(last.get()).second)
        for (const node_link &earlier : last->after)
            collect(earlier, reached);
}

CUresult copy(void *to, const void *from, size_t bytes, bool is_upload, CUstream stream) {
    auto check = [=] {
        REQUIRE(emulator::memory_holds((uint64_t)to, bytes, !is_upload));
        REQUIRE(emulator::memory_holds((uint64_t)from, bytes, is_upload));
    };
    check();
    enqueue(stream, [=](node &) {
        check();
        memcpy(to, from, bytes);
    });
    return CUDA_SUCCESS;
}

// A failed call spoils the capture that it was part of.
CUresult spoil(CUstream stream, CUresult result) {
    if (result && stream->capture)
        stream->capture->is_spoilt = true;
    return result;
}

#define ENTER_ON(stream)                                                                           \
    std::lock_guard<std::mutex> guard(lock);                                                       \
    REQUIRE(streams.count(stream));                                                                \
    if (CUresult result = spoil(stream, obstacle(__func__, true)))                                 \
    return result

} // namespace

void stand_in::drain(bool is_lost) {
    for (CUstream stream : streams)
        for (const node_link &end : stream->capture ? stream->ends_outside : stream->ends)
            complete(end, is_lost);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER(true);
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    streams.insert(*stream = make<CUstream_st>());
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    ENTER_TO_DESTROY();
    REQUIRE(streams.erase(stream) && !stream->capture);
    for (const node_link &end : stream->ends)
        complete(end, result);
    destroy(stream);
    return result;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER(false);
    REQUIRE(streams.count(stream) && !stream->capture);
    complete(enqueue(stream, nullptr));
    return obstacle(__func__, true);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER(true);
    events.insert(*event = make<CUevent_st>());
    (*event)->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER_TO_DESTROY();
    events.erase(event);
    destroy(event);
    return result;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER_ON(stream);
    REQUIRE(events.count(event));
    *event = {event->flags, enqueue(stream, nullptr), stream->capture != nullptr, stream->capture};
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER_ON(stream);
    REQUIRE(flags == 0 && events.count(event) && event->mark);
    REQUIRE(event->is_captured ? event->capture != nullptr : !stream->capture);
    if (event->capture && !stream->capture) {
        stream->capture = event->capture;
        stream->ends_outside = std::move(stream->ends);
        stream->ends = {};
    }
    REQUIRE(stream->capture == event->capture);
    stream->ends.push_back(event->mark);
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER(false);
    REQUIRE(events.count(event) && !event->is_captured);
    if (event->mark)
        complete(event->mark);
    return obstacle(__func__, true);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER(true);
    for (CUevent e : {start, end})
        REQUIRE(events.count(e) && !(e->flags & CU_EVENT_DISABLE_TIMING) && e->mark->is_done);
    *milliseconds =
        std::chrono::duration<float, std::milli>(end->mark->end - start->mark->end).count();
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    ENTER_ON(stream);
    return copy((void *)to, from, bytes, true, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER_ON(stream);
    return copy(to, (void *)from, bytes, false, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned word, size_t count, CUstream stream) {
    ENTER_ON(stream);
    REQUIRE(to % 4 == 0);
    enqueue(stream, [=](node &) {
        REQUIRE(emulator::memory_holds(to, 4 * count, false));
        std::fill_n((unsigned *)to, count, word);
    });
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
    const CUlaunchConfig &c = *config;
    ENTER_ON(c.hStream);
    REQUIRE(handles.count(function) && !extra);
    struct alignas(128) storage {
        uint8_t bytes[4096];
    };
    auto kept = std::make_shared<storage>();
    emulator::launch_order order = {function->name.c_str(),
                                    function->code,
                                    kept.get(),
                                    {c.gridDimX, c.gridDimY, c.gridDimZ},
                                    (int)c.blockDimX,
                                    (int)c.sharedMemBytes,
                                    1,
                                    0,
                                    0};
    emulator::running = &order;
    bool is_dependent = false;
    for (const CUlaunchAttribute *a = c.attrs; a < c.attrs + c.numAttrs; a++) {
        REQUIRE(architecture() >= 90);
        if (a->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            order.cluster = (int)a->value.clusterDim.x;
        is_dependent |= a->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    }
    REQUIRE(c.gridDimX >= 1 && c.gridDimX <= INT32_MAX);
    REQUIRE(c.gridDimY - 1 < UINT16_MAX && c.gridDimZ - 1 < UINT16_MAX);
    REQUIRE(order.threads > 0 && order.threads <= order.code->most_threads);
    REQUIRE(order.threads <= emulator::MOST_THREADS && c.blockDimY == 1 && c.blockDimZ == 1);
    REQUIRE(order.cluster <= emulator::MOST_IN_CLUSTER && c.gridDimX % order.cluster == 0);
    REQUIRE(order.shared_bytes <= function->shared_bytes);
    REQUIRE(order.code->parameter_bytes <= sizeof(storage));
    memcpy(kept.get(), parameters[0], order.code->parameter_bytes);
    node_link made = enqueue(c.hStream, [order, kept](node &self) mutable {
        node *before = self.is_dependent ? kernel_before(self) : nullptr;
        order.number = ++launch_count;
        order.overlaps_from = before ? before->overlaps_from : order.number;
        self.overlaps_from = emulator::run(order) ? order.number : order.overlaps_from;
    });
    made->is_kernel = true;
    made->is_dependent = is_dependent;
    REQUIRE(!is_dependent || kernel_before(*made));
    emulator::running = nullptr;
    counts.launches++;
    counts.dependent_launches += is_dependent;
    counts.side_launches += c.hStream->capture && c.hStream->capture->origin != c.hStream;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    ENTER(true);
    REQUIRE(streams.count(stream) && !stream->capture);
    stream->capture = make<CUgraph_st>();
    stream->capture->origin = stream;
    stream->ends_outside = std::move(stream->ends);
    stream->ends = {};
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER_TO_DESTROY();
    CUgraph made = stream->capture;
    REQUIRE(made && made->origin == stream);
    std::set<node *> joined;
    for (const node_link &end : stream->ends)
        collect(end, joined);
    REQUIRE(made->is_spoilt || joined.size() == made->nodes.size());
    for (CUstream other : streams)
        if (other->capture == made)
            *other = {other->ends_outside, {}, nullptr};
    for (CUevent event : events)
        event->capture = event->capture == made ? nullptr : event->capture;
    *graph = made->is_spoilt ? nullptr : made;
    if (*graph)
        return result;
    destroy(made);
    return result ? result : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER_TO_DESTROY();
    destroy(graph);
    return result;
}

CUresult cuGraphInstantiate(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    ENTER(true);
    REQUIRE(handles.count(graph) && flags == 0);
    *made = make<CUgraphExec_st>();
    (*made)->nodes = graph->nodes;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec graph) {
    ENTER_TO_DESTROY();
    destroy(graph);
    return result;
}

CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) {
    ENTER_ON(stream);
    REQUIRE(handles.count(graph) && !stream->capture);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    ENTER_ON(stream);
    REQUIRE(handles.count(graph) && !stream->capture);
    node_link start = enqueue(stream, [](node &) {});
    std::map<node *, node_link> copies;
    for (const node_link &original : graph->nodes) {
        node_link made = copies[original.get()] = std::make_shared<node>(*original);
        for (node_link &earlier : made->after)
            earlier = copies[earlier.get()];
        if (made->after.empty())
            made->after = {start};
        stream->ends.push_back(made);
    }
    enqueue(stream, [](node &) {});
    counts.graph_launches++;
    return CUDA_SUCCESS;
}
