// Checked CUDA calls and the od_device_* functions. Include from one source file per library.
#pragma once

#include <cuda_runtime.h>

#include "common/error.h"

// Returns from the caller on failure, naming the step, so that no later call takes the blame.
#define OD_CUDA(step, call)                                                             \
    do {                                                                                \
        const cudaError_t error = (call);                                               \
        if (error != cudaSuccess) {                                                     \
            cudaGetLastError(); /* or the next launch check would report it again */    \
            return fail(OD_FAILED, "%s: CUDA error %d (%s): %s", step, int(error),      \
                        cudaGetErrorName(error), cudaGetErrorString(error));            \
        }                                                                               \
    } while (0)

int od_device_select(int32_t device) {
    OD_CUDA("selecting the device", cudaSetDevice(device));
    OD_CUDA("creating the device context", cudaFree(nullptr));
    return OD_OK;
}

int od_device_alloc(int64_t bytes, void** allocated) {
    OD_CUDA("allocating device memory", cudaMalloc(allocated, size_t(bytes)));
    return OD_OK;
}

int od_device_free(void* memory) {
    OD_CUDA("freeing device memory", cudaFree(memory));
    return OD_OK;
}

int od_device_upload(void* device, const void* host, int64_t bytes) {
    OD_CUDA("copying to the device",
            cudaMemcpy(device, host, size_t(bytes), cudaMemcpyHostToDevice));
    return OD_OK;
}

// Waits for the default stream only: a missing dependency on another stream must show.
int od_device_download(void* host, const void* device, int64_t bytes) {
    OD_CUDA("waiting for the queued kernels", cudaStreamSynchronize(nullptr));
    OD_CUDA("copying from the device",
            cudaMemcpy(host, device, size_t(bytes), cudaMemcpyDeviceToHost));
    return OD_OK;
}
