"""The released Python API, and the optimizer state that it saved."""

import importlib
import json

import pytest

import opdoctor
from tests.contract.python_api import attributes_under, parameters_of
from tests.contract.released import SAMPLES, released
from tests.support import needs
from tests.support.schema import validated

API = released("python")
MODULES = ["opdoctor", pytest.param("opdoctor.optim", marks=needs.module("torch"))]


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_is_still_there(name):
    module = importlib.import_module(name)
    assert [wanted for wanted in API["names"][name] if not hasattr(module, wanted)] == []


@pytest.mark.parametrize("name", MODULES)
def test_every_released_call_still_means_the_same(name):
    for function, before in API["parameters"][name].items():
        now = list(map(" ".join, parameters_of(getattr(importlib.import_module(name), function))))
        by_position = [parameter for parameter in before if " position " in parameter]
        assert now[: len(by_position)] == by_position, function
        assert set(before) <= set(now), function
        assert not any(added.endswith(" required") for added in set(now) - set(before)), function


def test_every_attribute_of_a_report_is_still_there():
    now = attributes_under("Report", opdoctor.Report)
    lost = {path: set(names) - now.get(path, set()) for path, names in API["attributes"].items()}
    assert {path: names for path, names in lost.items() if names} == {}


@needs.compiler
def test_a_program_written_for_the_first_release(bare_python, monkeypatch):
    monkeypatch.setenv("CXX", "/gone/g++")
    report = opdoctor.check("cpu_lion", python=bare_python, provider="bundled", accelerator="cpu")
    (op,), finding = report.ops, report.failures[0]
    assert (report.passed, op.name, op.compatible, op.ready) == (False, "cpu_lion", False, False)
    assert (op.provider.value, op.provider.name, op.reached.value) == ("bundled", "BUNDLED", "none")
    assert (finding.id, finding.severity) == ("compiler-missing", opdoctor.Severity.ERROR)
    assert finding.remedies[0].scope is opdoctor.Scope.SHELL
    assert report.facts.compiler.is_absent
    assert validated(json.loads(opdoctor.format_report(report, "json")))["passed"] is False
    with pytest.raises(opdoctor.InputError):
        opdoctor.check("no_such_op", python=bare_python)


@pytest.fixture
def torch(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "contract-cache"))
    return pytest.importorskip("torch")


def assert_the_next_step_gives(state, optimizer, torch):
    for param in optimizer.param_groups[0]["params"]:
        param.grad = torch.linspace(-3, 7, param.numel()).view(param.shape).to(param.dtype)
    optimizer.step()
    torch.testing.assert_close(optimizer.state_dict()["state"], state)


@needs.compiler
@pytest.mark.parametrize("name", ["CPUAdamW", "CPUAdagrad", "CPULion"])
def test_a_released_state_dict_resumes(torch, name):
    saved = torch.load(SAMPLES / "optimizer/0.1.0.pt", weights_only=True)[name]
    optimizer = getattr(importlib.import_module("opdoctor.optim"), name)(saved["params"])
    optimizer.load_state_dict(saved["optimizer"])
    assert_the_next_step_gives(saved["a step later"], optimizer, torch)


@needs.compiler
def test_a_released_optimizer_that_was_pickled_whole_resumes(torch):
    saved = torch.load(SAMPLES / "optimizer/0.1.0-pickled.pt", weights_only=False)
    assert_the_next_step_gives(saved["a step later"], saved["optimizer"], torch)


def test_a_kernel_error_carries_its_report(torch):
    error = importlib.import_module("opdoctor.optim").KernelError("no compiler")
    assert isinstance(error, RuntimeError)
    assert error.report is None
