// A double of the CUDA runtime. Work queued on a stream is delayed for as long as CUDA's rules
// allow: it runs only when something waits for it.
//
// DOUBLE_CUDA_FAIL=NAME:CODE makes the call NAME (or `launch`) fail with that error.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#define __global__

enum cudaError_t { cudaSuccess = 0, cudaErrorMax = 1000 };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum { cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2, cudaHostAllocMapped = 2 };

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

struct DoubleStream {
    std::vector<std::function<void()>> work;
    size_t done = 0;
    void run_until(size_t count) {
        while (done < count) work[done++]();
    }
};
struct DoubleEvent {
    DoubleStream* stream = nullptr;
    size_t count = 0;
    void wait() const {
        if (stream) stream->run_until(count);
    }
};
typedef DoubleStream* cudaStream_t;
typedef DoubleEvent* cudaEvent_t;

static DoubleStream default_stream;
static cudaError_t launch_error;
static int live_resources;

static DoubleStream& stream_of(cudaStream_t stream) { return stream ? *stream : default_stream; }

static cudaError_t injected(const char* name) {
    const char* setting = getenv("DOUBLE_CUDA_FAIL");
    const size_t length = strlen(name);
    const bool named = setting && !strncmp(setting, name, length) && setting[length] == ':';
    return cudaError_t(named ? atoi(setting + length + 1) : 0);
}

#define DOUBLE_CALL(name, parameters, ...)                              \
    static inline cudaError_t name parameters {                         \
        if (const cudaError_t error = injected(#name)) return error;    \
        __VA_ARGS__;                                                    \
        return cudaSuccess;                                             \
    }

DOUBLE_CALL(cudaSetDevice, (int), )
DOUBLE_CALL(cudaMalloc, (void** memory, size_t bytes), *memory = aligned_alloc(256, (bytes | 255) + 1))
DOUBLE_CALL(cudaFree, (void* memory), free(memory))
DOUBLE_CALL(cudaHostAlloc, (void** memory, size_t bytes, unsigned), ++live_resources,
            *memory = aligned_alloc(16, bytes))
DOUBLE_CALL(cudaFreeHost, (void* memory), --live_resources, free(memory))
DOUBLE_CALL(cudaHostGetDevicePointer, (void** device, void* host, unsigned), *device = host)
DOUBLE_CALL(cudaStreamCreateWithFlags, (cudaStream_t * stream, unsigned), ++live_resources,
            *stream = new DoubleStream)
DOUBLE_CALL(cudaStreamDestroy, (cudaStream_t), --live_resources)
DOUBLE_CALL(cudaStreamSynchronize, (cudaStream_t stream),
            stream_of(stream).run_until(stream_of(stream).work.size()))
DOUBLE_CALL(cudaEventCreateWithFlags, (cudaEvent_t * event, unsigned), ++live_resources,
            *event = new DoubleEvent)
DOUBLE_CALL(cudaEventDestroy, (cudaEvent_t event), --live_resources, delete event)
DOUBLE_CALL(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream),
            *event = {&stream_of(stream), stream_of(stream).work.size()})
DOUBLE_CALL(cudaEventSynchronize, (cudaEvent_t event), event->wait())
DOUBLE_CALL(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned),
            stream_of(stream).work.push_back([recorded = *event] { recorded.wait(); }))
DOUBLE_CALL(cudaMemcpy, (void* to, const void* from, size_t bytes, cudaMemcpyKind),
            default_stream.run_until(default_stream.work.size()), memcpy(to, from, bytes))

static inline cudaError_t cudaGetLastError() {
    const cudaError_t error = launch_error;
    launch_error = cudaSuccess;
    return error;
}
static inline const char* cudaGetErrorName(cudaError_t) { return "cudaErrorFromTheDouble"; }
static inline const char* cudaGetErrorString(cudaError_t) { return "injected"; }

// What the nvcc double turns kernel<<<blocks, threads, shared, stream>>> into.
template <class Kernel>
auto launcher(Kernel kernel, unsigned blocks, unsigned threads, size_t, cudaStream_t stream) {
    return [=](auto... arguments) {
        launch_error = blocks && threads <= 1024 ? injected("launch") : cudaError_t(9);
        if (launch_error) return;
        stream_of(stream).work.push_back([=] {
            gridDim.x = blocks;
            blockDim.x = threads;
            for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
                for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel(arguments...);
        });
    };
}

#define DOUBLE_EXPORT extern "C" __attribute__((visibility("default")))
DOUBLE_EXPORT int double_live_resources() { return live_resources; }
// Queues work on the default stream, as a caller's earlier kernel would be.
DOUBLE_EXPORT void double_queue_clear(void* memory, size_t bytes) {
    default_stream.work.push_back([=] { memset(memory, 0, bytes); });
}
