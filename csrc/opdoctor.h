/* The C ABI of the bundled ops. opdoctor/providers/bundled/worker/abi.py mirrors it for ctypes. */
#pragma once

#include <stdint.h>

#define OD_EXPORT extern "C" __attribute__((visibility("default")))

enum od_status { OD_OK = 0, OD_BAD_ARGUMENT = 1, OD_UNSUPPORTED = 2, OD_FAILED = 3 };
enum od_dtype { OD_FP32 = 0, OD_FP16 = 1, OD_BF16 = 2 };
enum od_rule { OD_ADAM = 0, OD_ADAMW = 1, OD_ADAGRAD = 2, OD_LION = 3 };
enum od_variant { OD_BEST = -1, OD_SCALAR = 0, OD_AVX2 = 1, OD_AVX512 = 2, OD_NEON = 3 };

/* Buffers need only the alignment of their element type, and must not overlap. `current` may
 * be `copy`. */
struct od_tensor {
    float* weights;
    const void* grads;
    float* momentum; /* Adam and Lion */
    float* squares;  /* Adam and Adagrad */
    void* copy;      /* optional: receives the updated weights as copy_dtype */
    int64_t length;
    int32_t grad_dtype;
    int32_t copy_dtype;
    float* max_squares; /* optional: makes Adam AMSGrad */
    /* Optional: the copy as the model has it now. An element that is not its weight rounded was
     * changed by someone else, and replaces that weight before the step. */
    const void* current;
};

struct od_hyper {
    double lr, beta1, beta2, eps, weight_decay;
    int64_t step; /* counted from 1 */
    int32_t rule;
    double grad_scale; /* multiplies each gradient; -1 maximizes */
    double lr_decay;   /* Adagrad */
};

/* Calls `work` on that many threads and waits. This is the type of GOMP_parallel, which every
 * OpenMP runtime has, so a caller can lend the threads that torch already runs. */
typedef void (*od_team)(void (*work)(void*), void* context, unsigned threads, unsigned flags);

struct od_cpu_options {
    int32_t variant;
    int32_t threads; /* 0 leaves the choice to OpenMP */
    od_team team;    /* null for the OpenMP that the library was built with, or else one thread */
};

struct od_cpu_job {
    od_tensor tensor;
    od_hyper hyper;
    od_cpu_options options;
};

struct od_cpu_entry {
    od_tensor tensor;
    float* steps; /* how many this tensor has had, as torch's optimizers count them */
};

/* Every library: why this thread's last call did not return OD_OK. */
OD_EXPORT const char* od_last_error(void);

/* CPU optimizers */
OD_EXPORT int od_cpu_has_variant(int32_t variant);
OD_EXPORT int od_cpu_step(const od_cpu_job* job);
OD_EXPORT int od_cpu_check_many(const od_cpu_entry* entries, int64_t count, const od_hyper* hyper);
/* Adds 1 to each entry's `steps`, which stands in for hyper->step. An error changes nothing. */
OD_EXPORT int od_cpu_step_many(const od_cpu_entry* entries, int64_t count, const od_hyper* hyper,
                               const od_cpu_options* options);
/* An od_tile_producer whose context is an od_cpu_job. It writes to `tile`, not tensor.copy. */
OD_EXPORT int od_cpu_step_tile(void* job, int64_t start, int64_t count, void* tile);

typedef void* (*od_list_item)(void* list, intptr_t index); /* PyList_GetItem */
/* aoti_torch_get_storage_size. Its handle points to where a tensor's `_cdata` is stored. */
typedef int32_t (*od_storage_size)(const uintptr_t* handle, int64_t* bytes);
/* For each tensor in a Python list, its address, and a hash of its dtype, device, shape, strides and
 * the size of its storage. `records` has each one's `_cdata`. `hints` has where its storage was last
 * recorded, which is only prefetched. Needs the interpreter's lock, and OD_FAILED leaves a Python
 * exception set. */
OD_EXPORT int od_describe(const void* dlpack_exchange_api, od_list_item item,
                          od_storage_size storage_size, void* list, int64_t count,
                          const uintptr_t* records, const uintptr_t* hints, uint64_t* addresses,
                          uint64_t* layouts);

/* CUDA copy-back */
typedef int (*od_tile_producer)(void* context, int64_t start, int64_t count, void* tile);
struct od_copy_back;
OD_EXPORT int od_copy_back_create(int32_t device, int64_t tile_bytes, od_copy_back** created);
/* Writes `length` elements to `destination`, after the work already queued on `stream` and
 * before any queued later. It returns once the last tile is produced, not once it has landed. */
OD_EXPORT int od_copy_back_run(od_copy_back* pipeline, od_tile_producer produce, void* context,
                               void* destination, int64_t length, int32_t dtype, void* stream);
OD_EXPORT int od_copy_back_destroy(od_copy_back* pipeline);

/* CUDA Adam and AdamW over tensors on the current device */
OD_EXPORT int od_fused_adam(const od_tensor* tensors, int32_t count, const od_hyper* hyper,
                            void* stream);

/* Both CUDA libraries: device memory, so that a trial needs no torch */
OD_EXPORT int od_device_select(int32_t device);
OD_EXPORT int od_device_alloc(int64_t bytes, void** allocated);
OD_EXPORT int od_device_free(void* memory);
OD_EXPORT int od_device_upload(void* device, const void* host, int64_t bytes);
OD_EXPORT int od_device_download(void* host, const void* device, int64_t bytes);

/* libaio: moves `bytes` between `buffer` and the start of a file, `depth` blocks at a time */
OD_EXPORT int od_aio_transfer(int32_t fd, void* buffer, int64_t bytes, int64_t block_bytes,
                              int32_t depth, int32_t write);
