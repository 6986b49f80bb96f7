// The optimizers' maths, written once for every CPU variant and for the CUDA kernel.
// `Lanes` is Scalar or one of csrc/cpu/lanes_*.h.
#pragma once

#include "common/scalar.h"

// A step's constants, derived from od_hyper by common/prepare.h.
struct Coefficients {
    float step_size, eps;  // for Adam, with its bias corrections
    float beta1, beta2, one_minus_beta1, one_minus_beta2, grad_scale;
    float grad_decay;     // weight decay that is added to the gradient
    float weight_factor;  // decoupled weight decay: 1 - lr * weight_decay
};

namespace {

template <class Lanes>
OD_INLINE typename Lanes::Vector load_as(int32_t dtype, const void* buffer, int64_t at) {
    if (dtype == OD_FP32) return Lanes::load(static_cast<const float*>(buffer) + at);
    const uint16_t* from = static_cast<const uint16_t*>(buffer) + at;
    return dtype == OD_FP16 ? Lanes::load_fp16(from) : Lanes::load_bf16(from);
}

template <class Lanes>
OD_INLINE void store_as(int32_t dtype, void* buffer, int64_t at, typename Lanes::Vector value) {
    if (dtype == OD_FP32) {
        Lanes::store(static_cast<float*>(buffer) + at, value);
    } else if (dtype == OD_FP16) {
        Lanes::store_fp16(static_cast<uint16_t*>(buffer) + at, value);
    } else {
        Lanes::store_bf16(static_cast<uint16_t*>(buffer) + at, value);
    }
}

template <class Lanes>
OD_INLINE typename Lanes::Vector load_weight(const od_tensor& tensor, int64_t at) {
    const typename Lanes::Vector weight = Lanes::load(tensor.weights + at);
    if (!tensor.current) return weight;
    const typename Lanes::Vector current = load_as<Lanes>(tensor.copy_dtype, tensor.current, at);
    if (tensor.copy_dtype == OD_FP32) return current;
    if (tensor.copy_dtype == OD_BF16)
        return Lanes::if_equal(Lanes::round_bf16(weight), current, weight);
    uint16_t rounded[Lanes::width];
    Lanes::store_fp16(rounded, weight);
    return Lanes::if_equal(Lanes::load_fp16(rounded), current, weight);
}

// Updates Lanes::width elements from `at`. AdamW is OD_ADAM with other coefficients.
template <class Lanes, od_rule rule>
OD_INLINE void update(const od_tensor& tensor, const Coefficients& c, int64_t at) {
    typedef Lanes L;
    typedef typename Lanes::Vector Vector;

    const Vector weight = load_weight<L>(tensor, at);
    Vector grad = load_as<L>(tensor.grad_dtype, tensor.grads, at) * L::splat(c.grad_scale);
    // Not unconditional: 0 * inf would spread an infinite weight into the state.
    if (c.grad_decay != 0) grad = grad + L::splat(c.grad_decay) * weight;

    Vector direction;
    if (rule == OD_ADAM) {
        const Vector momentum = L::splat(c.beta1) * L::load(tensor.momentum + at) +
                                L::splat(c.one_minus_beta1) * grad;
        Vector squares = L::splat(c.beta2) * L::load(tensor.squares + at) +
                         L::splat(c.one_minus_beta2) * grad * grad;
        L::store(tensor.momentum + at, momentum);
        L::store(tensor.squares + at, squares);
        if (tensor.max_squares) {
            squares = L::max(L::load(tensor.max_squares + at), squares);
            L::store(tensor.max_squares + at, squares);
        }
        direction = momentum / (L::sqrt(squares) + L::splat(c.eps));
    } else if (rule == OD_ADAGRAD) {
        const Vector squares = L::load(tensor.squares + at) + grad * grad;
        L::store(tensor.squares + at, squares);
        direction = grad / (L::sqrt(squares) + L::splat(c.eps));
    } else {
        const Vector momentum = L::load(tensor.momentum + at);
        direction = L::sign(L::splat(c.beta1) * momentum + L::splat(c.one_minus_beta1) * grad);
        L::store(tensor.momentum + at,
                 L::splat(c.beta2) * momentum + L::splat(c.one_minus_beta2) * grad);
    }

    const Vector updated = weight * L::splat(c.weight_factor) - L::splat(c.step_size) * direction;
    L::store(tensor.weights + at, updated);
    if (tensor.copy) store_as<L>(tensor.copy_dtype, tensor.copy, at, updated);
}

}  // namespace
