// One thread's share of a step. Compiled with one OD_VARIANT_* and that variant's -m flags.
#include "cpu/kernel.h"

#if defined(OD_VARIANT_AVX512)
#include "cpu/lanes_avx512.h"
#define OD_KERNEL kernel_avx512
#elif defined(OD_VARIANT_AVX2)
#include "cpu/lanes_avx2.h"
#define OD_KERNEL kernel_avx2
#elif defined(OD_VARIANT_NEON)
#include "cpu/lanes_neon.h"
#define OD_KERNEL kernel_neon
#else
typedef Scalar Lanes;
#define OD_KERNEL kernel_scalar
#endif

namespace {

// In elements. The CPU's own prefetcher stops at each page, and keeps up with too few streams.
const int64_t prefetch_distance = 256, floats_per_line = 16;

// Past the end of a buffer this does no harm.
OD_INLINE void prefetch(const void* buffer, int64_t at, int32_t dtype = OD_FP32) {
    const uintptr_t offset = uintptr_t((at + prefetch_distance) * element_bytes(dtype));
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(buffer) + offset));
}

// By value: the compiler can then keep pointers and constants in registers across stores.
template <od_rule rule>
OD_INLINE void sweep(const od_tensor tensor, const Coefficients coefficients) {
    int64_t at = 0;
    for (; at + floats_per_line <= tensor.length; at += floats_per_line) {
        prefetch(tensor.weights, at);
        prefetch(tensor.grads, at, tensor.grad_dtype);
        if (rule != OD_ADAGRAD) prefetch(tensor.momentum, at);
        if (rule != OD_LION) prefetch(tensor.squares, at);
        if (tensor.copy) prefetch(tensor.copy, at, tensor.copy_dtype);
#pragma GCC unroll 2
        for (int64_t lane = 0; lane < floats_per_line; lane += Lanes::width)
            update<Lanes, rule>(tensor, coefficients, at + lane);
    }
    for (; at < tensor.length; at += Lanes::width) update<Lanes, rule>(tensor, coefficients, at);
}

// The usual Adam on weights of this dtype. With all that known, the loop has no branch left.
template <od_dtype dtype>
OD_INLINE bool sweep_if_usual(const od_tensor& tensor, const Coefficients& coefficients) {
    void* const copy = dtype == OD_FP32 ? nullptr : tensor.copy;
    if (coefficients.grad_decay != 0 || coefficients.grad_scale != 1) return false;
    if (tensor.max_squares) return false;
    if (tensor.grad_dtype != dtype || tensor.copy != copy || tensor.current != copy) return false;
    if (dtype != OD_FP32 && (!copy || tensor.copy_dtype != dtype)) return false;
    Coefficients known = coefficients;
    known.grad_decay = 0;
    known.grad_scale = 1;
    sweep<OD_ADAM>({tensor.weights, tensor.grads, tensor.momentum, tensor.squares, copy,
                    tensor.length, dtype, dtype, nullptr, copy},
                   known);
    return true;
}

__attribute__((noinline)) void sweep_whole_vectors(int32_t rule, const od_tensor& tensor,
                                                   const Coefficients& coefficients) {
    if (rule == OD_ADAGRAD) {
        sweep<OD_ADAGRAD>(tensor, coefficients);
    } else if (rule == OD_LION) {
        sweep<OD_LION>(tensor, coefficients);
    } else if (!sweep_if_usual<OD_FP32>(tensor, coefficients) &&
               !sweep_if_usual<OD_BF16>(tensor, coefficients)) {
        sweep<OD_ADAM>(tensor, coefficients);
    }
}

// Stands in for the end of one buffer, with room for a whole vector.
struct Padded {
    union {
        float wide[Lanes::width];
        uint16_t narrow[Lanes::width];
    } elements = {};

    float* from(const void* buffer, size_t bytes) {
        return buffer ? static_cast<float*>(memcpy(&elements, buffer, bytes)) : nullptr;
    }
    void to(void* buffer, size_t bytes) const {
        if (buffer) memcpy(buffer, &elements, bytes);
    }
};

// The last few elements go through a padded vector, so they get the very same instructions.
void sweep_tail(int32_t rule, const od_tensor& tail, const Coefficients& coefficients) {
    const size_t bytes = size_t(tail.length) * sizeof(float);
    const size_t copy_bytes = size_t(tail.length * element_bytes(tail.copy_dtype));
    Padded weights, grads, momentum, squares, max_squares, copy, current;

    od_tensor padded = tail;
    padded.length = Lanes::width;
    padded.weights = weights.from(tail.weights, bytes);
    padded.grads = grads.from(tail.grads, size_t(tail.length * element_bytes(tail.grad_dtype)));
    padded.momentum = momentum.from(tail.momentum, bytes);
    padded.squares = squares.from(tail.squares, bytes);
    padded.max_squares = max_squares.from(tail.max_squares, bytes);
    padded.copy = copy.from(tail.copy, 0);
    padded.current = current.from(tail.current, copy_bytes);
    sweep_whole_vectors(rule, padded, coefficients);

    weights.to(tail.weights, bytes);
    momentum.to(tail.momentum, bytes);
    squares.to(tail.squares, bytes);
    max_squares.to(tail.max_squares, bytes);
    copy.to(tail.copy, copy_bytes);
}

}  // namespace

void OD_KERNEL(int32_t rule, const od_tensor& tensor, const Coefficients& coefficients) {
    const int64_t rest = tensor.length % Lanes::width;
    const int64_t whole = tensor.length - rest;
    sweep_whole_vectors(rule, slice(tensor, 0, whole), coefficients);
    if (rest) sweep_tail(rule, slice(tensor, whole, rest), coefficients);
}
