// launch_faulty NAME: runs the kernel `sound` of faulty.cu and then the named one, overlapping.
#include <cuda.h>

#include "device/matrix.h"

enum { THREADS = 64, ROW_BYTES = 4 * THREADS };

int main(int argc, char **argv) {
    CUcontext context;
    CUmodule module;
    CUstream stream;
    CUdeviceptr at;
    if (argc != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) ||
        cuCtxPushCurrent(context) || cuModuleLoadData(&module, "faulty") ||
        cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) || cuMemAlloc(&at, 2 * ROW_BYTES) ||
        cuMemsetD32Async(at, 0, 2 * THREADS, stream))
        return 2;
    matrix m = {at, ROW_BYTES, 2, THREADS, TYPE_F32};
    CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    for (unsigned i = 0; i < 2; i++) {
        CUfunction function;
        CUlaunchConfig config = {1, 1, 1, THREADS, 1, 1, ROW_BYTES, stream, &overlap, i};
        if (cuModuleGetFunction(&function, module, i ? argv[1] : "sound") ||
            cuLaunchKernelEx(&config, function, (void *[]){&m}, NULL))
            return 2;
    }
    return cuStreamSynchronize(stream) != CUDA_SUCCESS;
}
