// Host-side checks and constants that come before any optimizer step.
#pragma once

#include "common/error.h"
#include "common/update.h"

namespace {

inline bool is_dtype(int32_t dtype) { return dtype >= OD_FP32 && dtype <= OD_BF16; }

inline int check_hyper(const od_hyper& hyper) {
    if (hyper.rule < OD_ADAM || hyper.rule > OD_LION)
        return fail(OD_BAD_ARGUMENT, "unknown update rule %d", hyper.rule);
    if (hyper.step < 1) return fail(OD_BAD_ARGUMENT, "steps are counted from 1");
    if (!(hyper.beta1 >= 0 && hyper.beta1 < 1 && hyper.beta2 >= 0 && hyper.beta2 < 1))
        return fail(OD_BAD_ARGUMENT, "betas must be in [0, 1)");
    return OD_OK;
}

inline int check_tensor(const od_tensor& tensor, int32_t rule) {
    if (tensor.length < 0) return fail(OD_BAD_ARGUMENT, "negative length");
    if (!is_dtype(tensor.grad_dtype) || !is_dtype(tensor.copy_dtype))
        return fail(OD_BAD_ARGUMENT, "unknown dtype");
    const bool has_state =
        (tensor.momentum || rule == OD_ADAGRAD) && (tensor.squares || rule == OD_LION);
    if (tensor.length > 0 && !(tensor.weights && tensor.grads && has_state))
        return fail(OD_BAD_ARGUMENT, "a buffer that this rule needs is null");
    return OD_OK;
}

// Computed in double: in float, 1 - 0.999 has already lost a third of its digits.
inline Coefficients coefficients_of(const od_hyper& hyper) {
    const bool adam = hyper.rule == OD_ADAM || hyper.rule == OD_ADAMW;
    const bool decoupled = hyper.rule == OD_ADAMW || hyper.rule == OD_LION;
    const double bias1 = adam ? 1 - __builtin_pow(hyper.beta1, double(hyper.step)) : 1;
    const double bias2 = adam ? 1 - __builtin_pow(hyper.beta2, double(hyper.step)) : 1;
    // m / (sqrt(v) / root + eps) is root * m / (sqrt(v) + root * eps), with one product fewer.
    const double root_bias2 = __builtin_sqrt(bias2);
    const double lr_divisor = 1 + double(hyper.step - 1) * hyper.lr_decay;
    Coefficients c;
    c.step_size = float(hyper.lr / bias1 * root_bias2 / lr_divisor);
    c.grad_scale = float(hyper.grad_scale);
    c.beta1 = float(hyper.beta1);
    c.beta2 = float(hyper.beta2);
    c.one_minus_beta1 = float(1 - hyper.beta1);
    c.one_minus_beta2 = float(1 - hyper.beta2);
    c.eps = float(hyper.eps * root_bias2);
    c.grad_decay = decoupled ? 0.0f : float(hyper.weight_decay);
    c.weight_factor = decoupled ? float(1 - hyper.lr * hyper.weight_decay) : 1.0f;
    return c;
}

}  // namespace
