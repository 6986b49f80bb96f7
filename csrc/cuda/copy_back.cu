// Returns updated weights to the device. While a kernel drains one pinned tile, the CPU fills
// the other. Tiles hold the destination's dtype, so 16-bit weights cross the bus as 16 bits.
#include <new>

#include "common/prepare.h"
#include "cuda/runtime.cuh"

struct od_copy_back {
    struct Tile {
        void* on_host;
        void* on_device;      // the same pinned memory, as kernels address it
        cudaEvent_t drained;  // recorded after the kernel that last read it
    };
    int device;
    int64_t tile_bytes;
    cudaStream_t stream;
    cudaEvent_t handover;
    Tile tiles[2];
    unsigned turn;  // runs on from call to call, so that short tensors overlap too
};

namespace {

const int threads_per_block = 256;
// Enough loads in flight to fill the bus, while leaving most of the GPU to other work.
const int64_t max_blocks = 128;

// Tiles are page-aligned but the destination may be a view, so its alignment picks `Word`.
template <class Word>
__global__ void write_tile(char* destination, const char* tile, int64_t bytes) {
    const int64_t first = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    const int64_t stride = int64_t(gridDim.x) * blockDim.x;
    const int64_t words = bytes / int64_t(sizeof(Word));
    for (int64_t at = first; at < words; at += stride)
        reinterpret_cast<Word*>(destination)[at] = reinterpret_cast<const Word*>(tile)[at];
    for (int64_t at = words * int64_t(sizeof(Word)) + first; at < bytes; at += stride)
        destination[at] = tile[at];
}

int launch(cudaStream_t stream, char* destination, const char* tile, int64_t bytes) {
    const int64_t wanted = bytes / int64_t(sizeof(uint4)) / threads_per_block + 1;
    const unsigned blocks = unsigned(wanted < max_blocks ? wanted : max_blocks);
    if (reinterpret_cast<uintptr_t>(destination) % sizeof(uint4) == 0) {
        write_tile<uint4><<<blocks, threads_per_block, 0, stream>>>(destination, tile, bytes);
    } else {
        write_tile<uint16_t><<<blocks, threads_per_block, 0, stream>>>(destination, tile, bytes);
    }
    OD_CUDA("launching the copy-back kernel", cudaGetLastError());
    return OD_OK;
}

int acquire(od_copy_back& pipeline) {
    OD_CUDA("selecting the device", cudaSetDevice(pipeline.device));
    OD_CUDA("creating the copy-back stream",
            cudaStreamCreateWithFlags(&pipeline.stream, cudaStreamNonBlocking));
    OD_CUDA("creating an event",
            cudaEventCreateWithFlags(&pipeline.handover, cudaEventDisableTiming));
    for (od_copy_back::Tile& tile : pipeline.tiles) {
        OD_CUDA("pinning host memory",
                cudaHostAlloc(&tile.on_host, size_t(pipeline.tile_bytes), cudaHostAllocMapped));
        OD_CUDA("mapping pinned memory",
                cudaHostGetDevicePointer(&tile.on_device, tile.on_host, 0));
        OD_CUDA("creating an event",
                cudaEventCreateWithFlags(&tile.drained, cudaEventDisableTiming));
    }
    return OD_OK;
}

// Frees whatever was acquired, even after an error, and returns the first error.
cudaError_t release(od_copy_back* pipeline) {
    cudaError_t first = cudaSuccess;
    const auto note = [&first](cudaError_t error) {
        if (first == cudaSuccess) first = error;
    };
    if (pipeline->stream) note(cudaStreamSynchronize(pipeline->stream));
    for (od_copy_back::Tile& tile : pipeline->tiles) {
        if (tile.drained) note(cudaEventDestroy(tile.drained));
        if (tile.on_host) note(cudaFreeHost(tile.on_host));
    }
    if (pipeline->handover) note(cudaEventDestroy(pipeline->handover));
    if (pipeline->stream) note(cudaStreamDestroy(pipeline->stream));
    delete pipeline;
    return first;
}

int order_streams(od_copy_back& pipeline, cudaStream_t earlier, cudaStream_t later) {
    OD_CUDA("ordering the streams", cudaEventRecord(pipeline.handover, earlier));
    OD_CUDA("ordering the streams", cudaStreamWaitEvent(later, pipeline.handover, 0));
    return OD_OK;
}

int send_tiles(od_copy_back& pipeline, od_tile_producer produce, void* context, char* destination,
               int64_t length, int64_t element) {
    const int64_t capacity = pipeline.tile_bytes / element;
    for (int64_t start = 0; start < length; start += capacity) {
        od_copy_back::Tile& tile = pipeline.tiles[pipeline.turn++ % 2];
        const int64_t count = length - start < capacity ? length - start : capacity;
        OD_CUDA("running the copy-back kernel", cudaEventSynchronize(tile.drained));
        if (const int status = produce(context, start, count, tile.on_host))
            return fail(od_status(status), "the CPU step failed with status %d", status);
        if (const int status = launch(pipeline.stream, destination + start * element,
                                      static_cast<const char*>(tile.on_device), count * element))
            return status;
        OD_CUDA("marking a tile", cudaEventRecord(tile.drained, pipeline.stream));
    }
    return OD_OK;
}

}  // namespace

int od_copy_back_create(int32_t device, int64_t tile_bytes, od_copy_back** created) {
    if (!created || tile_bytes <= 0 || tile_bytes % int64_t(sizeof(uint4)) != 0)
        return fail(OD_BAD_ARGUMENT, "a tile must be a positive multiple of 16 bytes");
    od_copy_back* pipeline = new (std::nothrow) od_copy_back();
    if (!pipeline) return fail(OD_FAILED, "out of host memory");
    pipeline->device = device;
    pipeline->tile_bytes = tile_bytes;
    if (const int status = acquire(*pipeline)) {
        release(pipeline);
        return status;
    }
    *created = pipeline;
    return OD_OK;
}

int od_copy_back_run(od_copy_back* pipeline, od_tile_producer produce, void* context,
                     void* destination, int64_t length, int32_t dtype, void* stream) {
    if (!pipeline || !produce || length < 0 || (length > 0 && !destination) || !is_dtype(dtype))
        return fail(OD_BAD_ARGUMENT, "bad copy-back arguments");
    const cudaStream_t caller = static_cast<cudaStream_t>(stream);
    OD_CUDA("selecting the device", cudaSetDevice(pipeline->device));
    if (const int status = order_streams(*pipeline, caller, pipeline->stream)) return status;
    if (const int status = send_tiles(*pipeline, produce, context, static_cast<char*>(destination),
                                      length, element_bytes(dtype))) {
        // The caller may now free the destination, so no tile may still be on its way.
        cudaStreamSynchronize(pipeline->stream);
        return status;
    }
    return order_streams(*pipeline, pipeline->stream, caller);
}

int od_copy_back_destroy(od_copy_back* pipeline) {
    if (pipeline) OD_CUDA("releasing the copy-back", release(pipeline));
    return OD_OK;
}
