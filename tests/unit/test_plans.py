"""Plans for machines that cannot be built here, from the rules' real findings."""

from dataclasses import replace

from opdoctor.model.facts import absent
from opdoctor.model.observations import Observations
from opdoctor.model.report import Scope, Severity
from opdoctor.model.request import Request
from opdoctor.model.trial import Requirement, Trial
from opdoctor.remedies.choice import add_untried, in_order
from tests.unit.described import gpu_node, host, judge, nvidia, remedies_for, toolkit, torch

NEEDS = frozenset(Requirement) - {Requirement.JIT_ARCHS}


def steps_for(facts):
    def advise(finding, facts):
        return remedies_for(facts, Request(), finding)

    _, findings = judge(
        facts, Request(), Observations((Trial("deepspeed", "fused_adam", "kernel", NEEDS),))
    )
    findings = [
        replace(f, remedies=advise(f, facts)) for f in findings if f.severity is not Severity.INFO
    ]
    return in_order(add_untried([], findings, facts, advise))


def commands(remedies):
    return " ".join(command for remedy in remedies for command in remedy.commands)


CU130 = torch("2.9.1+cu130", "13.0")


def test_a_mismatch_changes_the_toolkit_and_mentions_torch():
    (step,) = steps_for(
        gpu_node(torch=CU130, toolkits=(toolkit("12.8"),), nvidia=nvidia(driver_cuda="13.0"))
    )
    assert "cuda-version=13.0" in commands([step.remedy])
    assert "whl/cu128" in commands(step.alternatives)


def test_when_the_driver_forces_another_torch_that_one_step_ends_the_mismatch_too():
    (step,) = steps_for(
        gpu_node(torch=CU130, toolkits=(toolkit("12.8"),), nvidia=nvidia(driver_cuda="12.8"))
    )
    assert step.findings == ("driver-too-old", "cuda-version-mismatch")
    assert "whl/cu128" in commands([step.remedy])


def test_a_new_toolkit_suits_the_new_torch_and_follows_it():
    first, second = steps_for(
        gpu_node(torch=CU130, toolkits=absent("none"), nvidia=nvidia(driver_cuda="12.8"))
    )
    assert "whl/cu128" in commands([first.remedy])
    assert "cuda-version=12.8" in commands([second.remedy])
    assert "13.0" not in commands([second.remedy, *second.alternatives])


def test_a_gpu_that_torchs_cuda_has_dropped_changes_torch_and_not_the_toolkit():
    volta = nvidia("7.0", driver_cuda="13.0")
    (step,) = steps_for(
        gpu_node(
            torch=torch("2.9.1+cu130", "13.0", "7.0"), toolkits=(toolkit("12.6"),), nvidia=volta
        )
    )
    assert "whl/cu126" in commands([step.remedy])
    assert "cuda-version=13" not in commands(step.alternatives)


def test_one_toolkit_answers_all_that_the_old_one_lacks():
    lacking = toolkit(
        "12.1", "/nowhere", missing_headers=("cusparse.h",), missing_libraries=("libcudart.so",)
    )
    (step,) = steps_for(gpu_node(toolkits=(lacking,)))
    assert set(step.findings) == {"cuda-header-missing", "cuda-library-missing"}


def test_only_root_is_sent_to_the_system_packages_first():
    for is_root, scope in ((True, Scope.ROOT), (False, Scope.PACKAGES)):
        (step,) = steps_for(gpu_node(host=host(is_root=is_root), libaio=absent("no libaio.h")))
        assert step.remedy.scope is scope
        assert "apt-get install -y libaio-dev" in commands([step.remedy, *step.alternatives])


def test_steps_go_from_the_least_invasive():
    facts = gpu_node(
        host=host(is_root=True),
        libaio=absent("no"),
        torch=CU130,
        shm=absent("no"),
        environment={"DS_ACCELERATOR": "gpu"},
    )
    scopes = [step.remedy.scope for step in steps_for(facts)]
    assert scopes == [Scope.SHELL, Scope.PACKAGES, Scope.ROOT, Scope.ROOT]
