import inspect

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from opdoctor.optim import CPUAdam, CPUAdamW, links
from tests.optim.twins import DTYPES, LAYOUTS, PAIRS, Twins

layouts = st.sampled_from(list(LAYOUTS))
shapes = st.one_of(st.lists(st.integers(0, 9), max_size=4), st.just([257, 300]))
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


@pytest.mark.parametrize("kind", ["adam", "adamw", "adagrad"])
def test_arguments_and_defaults_are_torchs(kind):
    def described(optimizer):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(optimizer).parameters.values()
        ]

    ours, theirs = PAIRS[kind]
    assert described(ours) == described(theirs)
    assert ours([torch.ones(1)]).defaults == theirs([torch.ones(1)]).defaults


@settings(max_examples=200)
@given(
    kind=st.sampled_from(list(PAIRS)),
    tensors=st.lists(st.tuples(shapes, st.sampled_from(DTYPES), layouts), min_size=1, max_size=4),
    steps=st.lists(
        st.tuples(layouts, st.sets(st.integers(0, 3), max_size=2)), min_size=1, max_size=4
    ),
    lr=st.sampled_from([1e-3, 0.05]),
    decay=st.sampled_from([0, 0.1]),
    maximize=st.booleans(),
    unusual=st.booleans(),
    threads=st.integers(1, 3),
)
def test_any_mix_of_tensors_steps_as_in_torch(
    kind, tensors, steps, lr, decay, maximize, unusual, threads
):
    options = (
        {
            "adam": {"amsgrad": True, "betas": (0.5, 0.6)},
            "adamw": {"amsgrad": True, "betas": (0.0, 0.7)},
            "adagrad": {"lr_decay": 0.3, "initial_accumulator_value": 0.5},
            "lion": {"betas": (0.3, 0.6)},
        }[kind]
        if unusual
        else {}
    )
    # Where a gradient and its decay all but cancel, a tiny eps magnifies the last bit.
    options |= {} if kind == "lion" else {"eps": 1e-2}
    torch.manual_seed(0)
    params = [LAYOUTS[layout](torch.randn(shape).to(dtype)) for shape, dtype, layout in tensors]
    twins = Twins(kind, params, lr=lr, weight_decay=decay, maximize=maximize, **options)
    usual_threads = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        for step in steps:
            twins.step(*step)
    finally:
        torch.set_num_threads(usual_threads)
    twins.assert_same()


@each_dtype
@pytest.mark.parametrize("capacity", [1, 5, 7, 30, 100])
def test_a_tensor_with_gaps_is_stepped_in_pieces_and_its_gaps_are_kept(
    dtype, capacity, monkeypatch
):
    whole = torch.randn(4, 6, 14).to(dtype)
    before = whole.clone()
    twins = Twins("adamw", [whole.permute(1, 2, 0)[:, ::2]])
    twins.step()  # makes the buffers, at their full size
    monkeypatch.setattr(links.HostLink, "capacity", capacity)
    twins.step()
    twins.assert_same()
    assert torch.equal(whole[..., 1::2], before[..., 1::2])


def test_groups_a_scheduler_and_a_closure():
    def train(kind):
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            torch.nn.Conv2d(3, 4, 2), torch.nn.Flatten(), torch.nn.Linear(36, 1)
        )
        model.to(memory_format=torch.channels_last)
        optimizer = kind(
            [{"params": model[0].parameters(), "weight_decay": 0.5}], torch.tensor(0.1)
        )
        optimizer.add_param_group({"params": model[2].parameters(), "lr": 0.01, "amsgrad": True})
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.02, 0.01], total_steps=21)
        data = torch.randn(8, 3, 4, 4)

        def closure():
            optimizer.zero_grad()
            loss = (model(data) - 1).square().mean()
            loss.backward()
            return loss

        with torch.no_grad():
            losses = [(optimizer.step(closure).item(), schedule.step())[0] for _ in range(20)]
        return torch.tensor(losses), list(model.parameters())

    torch.testing.assert_close(train(CPUAdamW), train(torch.optim.AdamW), rtol=1e-4, atol=1e-5)


@each_dtype
def test_a_grad_scaler_unscales_and_skips_an_overflow(dtype):
    twins = Twins("adam", [torch.randn(50).to(dtype)], weight_decay=0.1)
    (param,), (copy,) = twins.params, twins.copies
    scaler = torch.amp.GradScaler("cpu", init_scale=64)
    for overflows in (False, True, False):
        copy.grad = torch.randn(50).to(dtype).float()
        param.grad = None
        scaler.scale((param.float() * copy.grad).sum()).backward()
        if overflows:
            param.grad[7] = torch.inf
        else:
            twins.theirs.step()
        scaler.step(twins.ours)
        scaler.update()
    assert scaler.get_scale() == 32
    twins.assert_same()


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_steps_too_small_for_16_bits_add_up(dtype):
    param = torch.ones(40, dtype=dtype)
    optimizer, param.grad = CPUAdam([param], lr=1e-4), torch.ones_like(param)
    for _ in range(1250):
        optimizer.step()
    assert param.tolist() == [0.875] * 40


@each_dtype
@pytest.mark.parametrize("layout", ["contiguous", "with gaps"])
def test_weights_that_the_user_changes_are_not_put_back(dtype, layout):
    twins = Twins("adamw", [LAYOUTS[layout](torch.randn(37).to(dtype))])
    twins.step()
    twins.params[0].data[::3] = twins.copies[0][::3] = 5
    twins.step()
    twins.assert_same()


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
@pytest.mark.parametrize("layout", ["contiguous", "with gaps"])
def test_a_parameter_that_is_listed_twice_is_stepped_twice(layout):
    def stepped(kind):
        torch.manual_seed(0)
        param = LAYOUTS[layout](torch.randn(100_000))
        param.grad = torch.randn(100_000)
        kind([param, param], lr=0.1).step()
        return param

    torch.testing.assert_close(stepped(CPUAdamW), stepped(torch.optim.AdamW))


def test_autograd_sees_that_the_weights_changed():
    param = torch.ones(3, requires_grad=True)
    loss, param.grad = param.square().sum(), torch.ones(3)
    CPUAdam([param]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@each_dtype
def test_a_step_allocates_no_tensor(dtype):
    params = [LAYOUTS[layout](torch.randn(900, 900).to(dtype)) for layout in LAYOUTS]
    twins = Twins("adamw", params, amsgrad=True)
    twins.step()
    with torch.profiler.profile(profile_memory=True) as profile:
        twins.ours.step()
    events = profile.events()
    assert any("CPUAdamW.step" in event.name for event in events)
    assert max(event.self_cpu_memory_usage for event in events) < 100


@pytest.mark.parametrize("kind", PAIRS)
def test_a_schedule_that_ends_a_little_below_zero(kind):
    twins = Twins(kind, [torch.randn(5)])
    twins.ours.param_groups[0]["lr"] = twins.theirs.param_groups[0]["lr"] = -1e-20
    twins.ours.load_state_dict(twins.ours.state_dict())
    twins.step()
    twins.assert_same()


def test_parameters_that_overlap_are_stepped_in_order():
    def stepped(kind):
        flat = torch.ones(400_000)
        params = [flat[100_000:], flat[:0], flat[:300_000], flat[7:200_000], flat[100_000:]]
        for sign, param in zip((1, 1, -1, 1, -1), params, strict=True):
            param.grad = torch.full_like(param, sign)
        kind(params, lr=0.5, weight_decay=0.5).step()
        return flat

    torch.testing.assert_close(stepped(CPUAdamW), stepped(torch.optim.AdamW))


def test_a_gradient_that_is_a_negated_view():
    twins = Twins("adam", [torch.randn(40)])
    twins.step()
    twins.copies[0].grad = -twins.copies[0].grad
    earlier = twins.params[0].grad
    twins.params[0].grad = earlier.clone()._neg_view()
    twins.ours.step()
    twins.theirs.step()
    twins.assert_same()


VIEWS = {
    "the same": [lambda t: t, lambda t: t[:]],
    "overlapping": [lambda t: t[:4], lambda t: t[2:], lambda t: t[3:5]],
    "transposed": [lambda t: t, lambda t: t.t()],
    "with gaps": [lambda t: t[:, ::2], lambda t: t[:, 1:4]],
    "interleaved": [lambda t: t[:, :3], lambda t: t[:, 3:]],
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("views", VIEWS)
@pytest.mark.parametrize("arrangement", ["one group", "a group each", "taking turns"])
def test_16_bit_parameters_that_share_memory_get_each_others_updates(dtype, views, arrangement):
    results = []
    for kind, its_dtype in zip(PAIRS["adamw"], (dtype, torch.float32), strict=True):
        memory = torch.ones(6, 6, dtype=its_dtype)
        params = [view(memory) for view in VIEWS[views]]
        groups = [{"params": [p]} for p in params] if arrangement == "a group each" else params
        optimizer = kind(groups, lr=1e-4, weight_decay=0)
        for step in range(100):
            for number, param in enumerate(params):
                rests = arrangement == "taking turns" and (step + number) % 2
                param.grad = None if rests else torch.ones_like(param)
            optimizer.step()
        results.append(memory.to(dtype))
    assert results[0].min() < 1
    assert torch.equal(*results)
