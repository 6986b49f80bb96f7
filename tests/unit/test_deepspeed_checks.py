"""The references for DeepSpeed's ops, against independent code and against faults.

The GPU ops themselves run in tests/gpu/test_commands.py. Here doubles take their place.
"""

import importlib.util
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from opdoctor.model.facts import Cpu, Memory
from opdoctor.model.request import Request
from opdoctor.providers.deepspeed.releases import is_known_op
from opdoctor.providers.deepspeed.worker import checks
from opdoctor.torch_jit.build_commands import parse_command
from opdoctor.torch_jit.full_trials import compiler_slots
from opdoctor.trials.context import Context
from opdoctor.workers.channel import WrongResult
from tests.support import needs
from tests.support.libraries import SilentChannel
from tests.unit.described import gpu_node

OPTIONS = {
    "lr": checks.LR,
    "betas": (checks.BETA1, checks.BETA2),
    "eps": checks.EPS,
    "weight_decay": checks.DECAY,
}


@pytest.mark.standard
@needs.module("torch")
@pytest.mark.parametrize(
    ("name", "reference", "other"),
    [("Adam", checks.adam, checks.adamw), ("AdamW", checks.adamw, checks.adam)],
)
def test_torchs_optimizers_pass_their_own_reference_and_fail_the_other(name, reference, other):
    import torch

    def make(parameters):
        return getattr(torch.optim, name)(parameters, **OPTIONS)

    checks.check_optimizer(SilentChannel(), make, reference, "cpu")
    with pytest.raises(WrongResult, match="elements are wrong"):
        checks.check_optimizer(SilentChannel(), make, other, "cpu")


@pytest.mark.standard
@needs.module("torch")
@pytest.mark.parametrize("copied", [slice(None), slice(-1)])
def test_a_copy_back_that_drops_the_last_element_is_caught(copied):
    import torch

    class CopyBackDouble(torch.optim.AdamW):
        def step(self, fp16_param_groups):
            super().step()
            for copy, parameter in zip(
                fp16_param_groups[0], self.param_groups[0]["params"], strict=True
            ):
                copy[copied] = parameter.detach()[copied]

    arguments = SilentChannel(), lambda p: CopyBackDouble(p, **OPTIONS), checks.adamw, "cpu", "cpu"
    if copied.stop is None:
        checks.check_optimizer(*arguments)
        assert arguments[0].last_step == "compare"
    else:
        with pytest.raises(WrongResult, match=r"fp16 copy on the GPU\[6\]"):
            checks.check_optimizer(*arguments)


@pytest.mark.standard
@needs.module("torch")
@pytest.mark.parametrize(("top", "passes"), [(127, True), (128, True), (120, False)])
def test_the_quantizer_check_on_a_double(top, passes):
    def quantize(values, groups, bits, kind):
        scales = values.float().abs().amax(1, keepdim=True) / top
        return (values / scales).round().clamp(-128, 127).char(), scales

    double = SimpleNamespace(
        Symmetric=0, quantize=quantize, dequantize=lambda c, s, *_: (c * s).half()
    )
    if passes:
        assert checks.quantizer(SilentChannel(), double, "cpu", "") == ""
    else:
        with pytest.raises(WrongResult, match="codes"):
            checks.quantizer(SilentChannel(), double, "cpu", "")


@pytest.mark.parametrize(
    ("gibibytes", "variables", "cuda", "slots"),
    [
        (500, {}, False, 64),
        (9, {}, False, 4),
        (9, {}, True, 2),
        (1, {}, True, 1),
        (500, {"MAX_JOBS": "3"}, True, 3),
    ],
)
def test_compilers_are_bounded_by_memory_cores_and_max_jobs(gibibytes, variables, cuda, slots):
    memory = replace(Memory(1 << 40, 0), available=gibibytes << 30)
    facts = gpu_node(cpu=Cpu("", "", (), 64), memory=memory, environment=variables)
    assert compiler_slots(Context(None, facts, Request(), None, None), cuda=cuda) == slots


def test_ninjas_commands_lose_only_their_inputs_and_outputs():
    compile_command = parse_command(
        "ccache /cuda/bin/nvcc --generate-dependencies-with-compile --dependency-output a.o.d "
        "-ccbin gcc -I'/my env/x' --compiler-options '-fPIC' -c '/my env/a.cu' -o a.cuda.o"
    )
    assert compile_command.program == ("ccache", "/cuda/bin/nvcc")
    assert compile_command.flags == (
        ("-ccbin", "gcc"),
        ("-I/my env/x",),
        ("--compiler-options", "-fPIC"),
    )
    assert (compile_command.source, compile_command.is_cuda) == ("/my env/a.cu", True)
    link = parse_command("c++ a.o b.cuda.o -shared -laio -o a.so")
    assert (link.program, link.flags) == (("c++",), (("-shared",), ("-laio",)))


@pytest.mark.standard
@needs.module("deepspeed")
def test_every_op_of_the_installed_release_is_known():
    folder = Path(importlib.util.find_spec("deepspeed").origin).parent / "ops/op_builder"
    sources = "\n".join(path.read_text() for path in folder.glob("*.py"))
    names = set(re.findall(r"^    NAME = ['\"](\w+)", sources, re.M))
    assert len(names) > 15
    assert sorted(name for name in names if not is_known_op(name)) == []
