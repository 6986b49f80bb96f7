import copy
import io
import pickle

import pytest

torch = pytest.importorskip("torch")

from opdoctor.optim import CPUAdamW
from tests.optim.twins import DTYPES, PAIRS, Twins


def through_a_file(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def steps(optimizer, seeds):
    params = optimizer.param_groups[0]["params"]
    for seed in seeds:
        for param in params:
            param.grad = torch.linspace(-seed, 7, param.numel()).view(param.shape).to(param.dtype)
        optimizer.step()
    return params


@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("way", ["state_dict", "pickle", "deepcopy"])
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(kind, dtype, way):
    unbroken = PAIRS[kind][0]([torch.randn(9, 11).to(dtype).t()], lr=3e-4, weight_decay=0.1)
    params = steps(unbroken, range(3))
    if way == "state_dict":
        resumed = PAIRS[kind][0]([param.contiguous() for param in through_a_file(params)])
        resumed.load_state_dict(through_a_file(unbroken.state_dict()))
    else:
        resumed = (
            pickle.loads(pickle.dumps(unbroken)) if way == "pickle" else copy.deepcopy(unbroken)
        )
    exactly = {"rtol": 0, "atol": 0}
    torch.testing.assert_close(steps(resumed, range(3, 6)), steps(unbroken, range(3, 6)), **exactly)
    ours, wanted = (optimizer.state_dict()["state"] for optimizer in (resumed, unbroken))
    torch.testing.assert_close(ours, wanted, **exactly)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("adam", {}), ("adamw", {"amsgrad": True}), ("adamw", {"fused": True}), ("adagrad", {})],
)
def test_state_goes_to_torch_and_back(kind, options):
    twins = Twins(kind, [torch.randn(5, 7), torch.randn(3)], lr=0.01, **options)
    twins.step(skip=[1])
    ours, theirs = (through_a_file(side.state_dict()) for side in (twins.ours, twins.theirs))
    twins.ours, twins.theirs = PAIRS[kind][0](twins.params), PAIRS[kind][1](twins.copies)
    twins.ours.load_state_dict(theirs)
    twins.theirs.load_state_dict(ours)
    twins.step()
    twins.assert_same()
    assert [float(twins.ours.state[param]["step"]) for param in twins.params] == [2, 1]


def test_master_weights_that_went_stale_under_torch_are_not_used():
    param = torch.ones(20, dtype=torch.bfloat16)
    ours, theirs = CPUAdamW([param], lr=0.125), torch.optim.AdamW([param])
    steps(ours, [0])
    theirs.load_state_dict(ours.state_dict())
    left_at = steps(theirs, [0] * 4)[0].clone()
    ours.load_state_dict(theirs.state_dict())
    ours.param_groups[0]["lr"] = 0
    assert torch.equal(steps(ours, [0])[0], left_at)


def test_state_from_deepspeed_and_from_a_cuda_graph_loads():
    twins = Twins("adamw", [torch.randn(5)])
    twins.step()
    saved = copy.deepcopy(twins.theirs.state_dict())
    saved["state"][0]["step"] = 1
    saved["param_groups"] = [
        {"params": [0], "lr": 1e-3, "bias_correction": True, "capturable": True}
    ]
    twins.ours.load_state_dict(saved)
    twins.step()
    twins.assert_same()


@pytest.mark.parametrize("kind", ["adagrad", "adam"])
def test_state_under_deepspeeds_names_with_the_count_in_its_group(kind):
    twins = Twins(kind, [torch.randn(5)])
    twins.step()
    saved = copy.deepcopy(twins.theirs.state_dict())
    state = saved["state"][0]
    saved["param_groups"][0]["step"] = int(state.pop("step"))
    state["exp_avg_sq"] = state.pop("sum" if kind == "adagrad" else "exp_avg_sq")
    twins.ours = PAIRS[kind][0](twins.params)
    twins.ours.load_state_dict(saved)
    twins.step()
    twins.assert_same()


def test_hooks_see_plain_state_and_the_source_is_not_shared():
    first, second = (CPUAdamW([torch.ones(4, dtype=torch.bfloat16)]) for _ in range(2))
    steps(first, [1])
    seen, before = [], copy.deepcopy(first.state_dict()["state"])
    second.register_load_state_dict_pre_hook(lambda _, saved: seen.extend(saved["state"][0]))
    second.register_load_state_dict_post_hook(lambda o: seen.extend(*o.state.values()))
    second.load_state_dict(first.state_dict())
    steps(second, [2])
    assert seen == ["step", "exp_avg", "exp_avg_sq", "master_weights"] * 2
    torch.testing.assert_close(first.state_dict()["state"], before)
