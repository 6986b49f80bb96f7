// Adam and AdamW over many tensors per launch.
#include "common/prepare.h"
#include "cuda/runtime.cuh"

namespace {

const int threads_per_block = 256;
const int64_t elements_per_block = 16384;
const int tensors_per_launch = 48;

// Passed by value, which saves a copy to the device but is limited to 4 KB.
struct Batch {
    od_tensor tensors[tensors_per_launch];
    int64_t first_block[tensors_per_launch + 1];
    int count;
};
static_assert(sizeof(Batch) + sizeof(Coefficients) <= 4096, "kernel arguments are too large");

__global__ void adam_kernel(const Batch batch, const Coefficients coefficients) {
    int index = 0;
    while (batch.first_block[index + 1] <= int64_t(blockIdx.x)) ++index;
    const od_tensor tensor = batch.tensors[index];
    const int64_t start = (int64_t(blockIdx.x) - batch.first_block[index]) * elements_per_block;
    const int64_t end =
        tensor.length - start < elements_per_block ? tensor.length : start + elements_per_block;
    for (int64_t at = start + threadIdx.x; at < end; at += blockDim.x)
        update<Scalar, OD_ADAM>(tensor, coefficients, at);
}

int launch(const Batch& batch, const Coefficients& coefficients, cudaStream_t stream) {
    const unsigned blocks = unsigned(batch.first_block[batch.count]);
    if (blocks == 0) return OD_OK;
    adam_kernel<<<blocks, threads_per_block, 0, stream>>>(batch, coefficients);
    OD_CUDA("launching the fused Adam kernel", cudaGetLastError());
    return OD_OK;
}

}  // namespace

int od_fused_adam(const od_tensor* tensors, int32_t count, const od_hyper* hyper, void* stream) {
    if (!hyper || count < 0 || (count > 0 && !tensors)) return fail(OD_BAD_ARGUMENT, "no tensors");
    if (const int status = check_hyper(*hyper)) return status;
    if (hyper->rule != OD_ADAM && hyper->rule != OD_ADAMW)
        return fail(OD_UNSUPPORTED, "the fused kernel does only Adam and AdamW");
    for (int index = 0; index < count; ++index)
        if (const int status = check_tensor(tensors[index], hyper->rule)) return status;

    const Coefficients coefficients = coefficients_of(*hyper);
    for (int next = 0; next < count;) {
        Batch batch = {};
        for (; next < count && batch.count < tensors_per_launch; ++next, ++batch.count) {
            const int64_t blocks =
                (tensors[next].length + elements_per_block - 1) / elements_per_block;
            batch.tensors[batch.count] = tensors[next];
            batch.first_block[batch.count + 1] = batch.first_block[batch.count] + blocks;
        }
        if (const int status = launch(batch, coefficients, static_cast<cudaStream_t>(stream)))
            return status;
    }
    return OD_OK;
}
