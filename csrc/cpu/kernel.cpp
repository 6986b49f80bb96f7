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

// By value: the compiler can then keep pointers and constants in registers across stores.
template <od_rule rule>
void sweep(const od_tensor tensor, const Coefficients coefficients) {
    for (int64_t at = 0; at < tensor.length; at += Lanes::width)
        update<Lanes, rule>(tensor, coefficients, at);
}

__attribute__((noinline)) void sweep_whole_vectors(int32_t rule, const od_tensor& tensor,
                                                   const Coefficients& coefficients) {
    if (rule == OD_ADAGRAD) {
        sweep<OD_ADAGRAD>(tensor, coefficients);
    } else if (rule == OD_LION) {
        sweep<OD_LION>(tensor, coefficients);
    } else {
        sweep<OD_ADAM>(tensor, coefficients);
    }
}

// The last few elements go through a padded vector, so they get the very same instructions.
void sweep_tail(int32_t rule, const od_tensor& tail, const Coefficients& coefficients) {
    float weights[Lanes::width] = {}, momentum[Lanes::width] = {}, squares[Lanes::width] = {};
    union {
        float wide[Lanes::width];
        uint16_t narrow[Lanes::width];
    } grads = {}, copy;
    const size_t bytes = size_t(tail.length) * sizeof(float);

    memcpy(weights, tail.weights, bytes);
    memcpy(&grads, tail.grads, size_t(tail.length * element_bytes(tail.grad_dtype)));
    if (tail.momentum) memcpy(momentum, tail.momentum, bytes);
    if (tail.squares) memcpy(squares, tail.squares, bytes);

    const od_tensor padded = {weights, &grads,       momentum,        squares,
                              &copy,   Lanes::width, tail.grad_dtype, tail.copy_dtype};
    sweep_whole_vectors(rule, padded, coefficients);

    memcpy(tail.weights, weights, bytes);
    if (tail.momentum) memcpy(tail.momentum, momentum, bytes);
    if (tail.squares) memcpy(tail.squares, squares, bytes);
    if (tail.copy) memcpy(tail.copy, &copy, size_t(tail.length * element_bytes(tail.copy_dtype)));
}

}  // namespace

void OD_KERNEL(int32_t rule, const od_tensor& tensor, const Coefficients& coefficients) {
    const int64_t rest = tensor.length % Lanes::width;
    const int64_t whole = tensor.length - rest;
    sweep_whole_vectors(rule, slice(tensor, 0, whole), coefficients);
    if (rest) sweep_tail(rule, slice(tensor, whole, rest), coefficients);
}
