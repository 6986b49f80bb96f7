// What the dispatcher sees of kernel.cpp, which is compiled once per variant.
#pragma once

#include "common/update.h"

typedef void Kernel(int32_t rule, const od_tensor& tensor, const Coefficients& coefficients);

Kernel kernel_scalar, kernel_avx2, kernel_avx512, kernel_neon;

namespace {

inline od_tensor slice(od_tensor tensor, int64_t start, int64_t length) {
    const int64_t copy_offset = start * element_bytes(tensor.copy_dtype);
    tensor.weights += start;
    tensor.grads =
        static_cast<const char*>(tensor.grads) + start * element_bytes(tensor.grad_dtype);
    if (tensor.momentum) tensor.momentum += start;
    if (tensor.squares) tensor.squares += start;
    if (tensor.max_squares) tensor.max_squares += start;
    if (tensor.copy) tensor.copy = static_cast<char*>(tensor.copy) + copy_offset;
    if (tensor.current) tensor.current = static_cast<const char*>(tensor.current) + copy_offset;
    tensor.length = length;
    return tensor;
}

}  // namespace
