import ctypes

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdoctor.providers.bundled.worker import abi
from opdoctor.workers.channel import OpError
from tests.kernels.arrays import Step, as_floats, assert_same, random_step
from tests.support import needs

pytestmark = needs.compiler
dtypes = st.sampled_from(list(abi.DTYPES))
seeds = st.integers(0, 2**31)


@pytest.fixture(scope="module")
def library(cpu_library):
    return abi.Library(cpu_library)


@pytest.fixture(scope="module", params=abi.VARIANTS)
def variant(request, library):
    if request.param not in library.variants():
        pytest.skip(f"this CPU lacks {request.param}; test_other_cpus.py covers it")
    return request.param


@needs.module("torch")
@given(
    seed=seeds,
    rule=st.sampled_from(["adam", "adamw", "adagrad"]),
    length=st.integers(1, 200),
    lr=st.floats(1e-5, 0.1),
    betas=st.tuples(st.floats(0, 0.99), st.floats(0.5, 0.9999)),
    decay=st.sampled_from([0.0, 0.01, 0.3]),
)
def test_matches_torch(library, variant, seed, rule, length, lr, betas, decay):
    import torch

    random = np.random.default_rng(seed)
    weights, momentum, squares = random.standard_normal(length, "f4"), *np.zeros((2, length), "f4")
    parameter = torch.tensor(weights, dtype=torch.float64)
    options = {"lr": lr, "eps": 1e-3, "weight_decay": decay}
    if rule == "adagrad":
        optimizer = torch.optim.Adagrad([parameter], **options)
    else:
        kind = torch.optim.Adam if rule == "adam" else torch.optim.AdamW
        optimizer = kind([parameter], betas=betas, **options)

    for number in range(1, 6):
        grads = random.standard_normal(length, "f4")
        parameter.grad = torch.tensor(grads, dtype=torch.float64)
        optimizer.step()
        step = Step(
            rule, weights, grads, momentum, squares, hyper=(lr, *betas, 1e-3, decay, number)
        )
        weights, momentum, squares, *_ = step.run(library, variant)

    state = optimizer.state[parameter]
    np.testing.assert_allclose(weights, parameter, rtol=1e-5, atol=2e-6)
    np.testing.assert_allclose(squares, state.get("sum", state.get("exp_avg_sq")), 1e-4, 1e-7)
    np.testing.assert_allclose(momentum, state.get("exp_avg", 0), rtol=1e-5, atol=2e-6)


def test_lion_steps_by_the_sign_of_the_blend(library, variant):
    weights, grads, momentum = np.array([[1, 1, 1, 1], [5, -5, 0, 5], [0, 0, 0, -1]], "f4")
    step = Step("lion", weights, grads, momentum, weights * 7, hyper=(0.25, 0.9, 0.5, 0, 2, 1))
    weights, momentum, squares, *_ = step.run(library, variant)
    assert list(weights) == [0.25, 0.75, 0.5, 0.75]
    assert list(momentum) == [2.5, -2.5, 0, 2]
    assert list(squares) == [7] * 4


@given(
    seed=seeds,
    rule=st.sampled_from(list(abi.RULES)),
    length=st.one_of(st.integers(0, 70), st.integers(32760, 70000)),
    grad_dtype=dtypes,
    copy_dtype=dtypes,
    threads=st.integers(0, 5),
)
def test_variant_and_threads_do_not_change_a_bit(
    library, variant, seed, rule, length, grad_dtype, copy_dtype, threads
):
    step = random_step(seed, rule, length, grad_dtype, copy_dtype)
    assert_same(step, step.run(library, variant, threads), step.run(library, "scalar"))


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_every_16_bit_gradient_is_read_exactly(library, variant, dtype):
    bits, zeros = np.arange(1 << 16).astype("u2"), np.zeros(1 << 16, "f4")
    step = Step("lion", zeros, bits, zeros, zeros, dtype, hyper=(0, 0, 0, 0, 0, 1))
    np.testing.assert_array_equal(step.run(library, variant)[1], as_floats(bits, dtype))


@needs.module("torch")
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_the_copy_rounds_as_torch_does_at_every_tie(library, variant, dtype):
    import torch

    ties = np.arange(1 << 20, dtype="u4") << 12
    weights = np.concatenate([ties - 1, ties, ties + 1]).view("f4")
    zeros = np.zeros_like(weights)
    step = Step("lion", weights, zeros, zeros, zeros, "fp32", dtype, (0, 0, 0, 0, 0, 1))
    wanted = torch.from_numpy(weights).to(torch.half if dtype == "fp16" else torch.bfloat16)
    np.testing.assert_array_equal(as_floats(step.run(library, variant)[3], dtype), wanted.float())


@pytest.mark.parametrize(
    ("part", "field", "value", "complaint"),
    [
        ("tensor", "weights", None, "null"),
        ("tensor", "squares", None, "null"),
        ("tensor", "length", -1, "negative"),
        ("tensor", "grad_dtype", 7, "dtype"),
        ("hyper", "step", 0, "counted from 1"),
        ("hyper", "beta2", 1.0, "betas"),
        ("hyper", "rule", 9, "rule"),
        ("options", "variant", 42, "cannot run variant"),
    ],
)
def test_bad_arguments_are_refused(library, part, field, value, complaint):
    job, _state = random_step(0, "adam", 9, "fp32", "fp32").job(abi.BEST_VARIANT, 1)
    setattr(getattr(job, part), field, value)
    with pytest.raises(OpError, match=complaint):
        library.call("od_cpu_step", ctypes.byref(job))
