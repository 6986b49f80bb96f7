"""Invariants of checks/, and a line that shows each signature."""

import ast
import re

import pytest

from opdoctor.knowledge import packages
from opdoctor.knowledge.catalogue import causes, shared_remedies
from opdoctor.knowledge.files import read
from opdoctor.knowledge.log_reading import setting, symptoms
from opdoctor.knowledge.signatures import signatures
from opdoctor.logs.signatures import sightings
from opdoctor.remedies.advice import LOG_VALUES, PLACEHOLDER, VALUES
from opdoctor.remedies.conditions import CONDITIONS
from opdoctor.render.cause_page import page, render_cause
from opdoctor.resources import PACKAGE

HARMLESS = [
    "[1/3] c++ -fopenmp -laio -std=c++20 -c cpu_adam.cpp",
    "Installed CUDA version 12.4 does not match the version torch was compiled with 12.1 but since",
    "a.cpp:3:10: fatal error: my_cuda.h: No such file or directory",
    "/usr/bin/ld: cannot find -laiohttp",
    '  File "x.py", line 3, in f\n    raise RuntimeError("Ninja is required to load C++ extensions")',
    '   12 |     puts("No space left on device");',
]


@pytest.mark.parametrize(
    "signature", [s for s in signatures() if s.only != "logs"], ids=lambda s: s.cause
)
def test_in_a_trial_each_signature_puts_its_cause_first_and_spares_its_near_miss(signature):
    assert sightings(f"noise\r\n\x1b[31m{signature.like}\x1b[0m\n")[0].cause == signature.cause
    assert re.search(signature.line, signature.like)
    assert not re.search(signature.line, signature.unlike)


def test_symptoms_name_only_causes_and_marks_that_exist():
    for symptom in symptoms():
        assert {*symptom.causes, *(guess.cause for guess in symptom.guesses)} <= set(causes())
        marks = [m for c in (symptom, *symptom.guesses) for m in (*c.with_, *c.without)]
        assert {*marks, *symptom.needs, *symptom.doubt} <= set(setting("marks"))
        if len(symptom.guesses) > 1:
            assert all(causes()[guess.cause].tell_apart for guess in symptom.guesses)


@pytest.mark.parametrize("text", HARMLESS)
def test_near_misses_match_nothing(text):
    assert sightings(text) == []


REMEDIES = {
    **{cause.id: cause.remedies for cause in causes().values()},
    "whatever-the-cause": shared_remedies("whatever-the-cause"),
}


@pytest.mark.parametrize("name", REMEDIES)
def test_remedies_use_only_names_that_exist(name):
    assert re.fullmatch("[a-z0-9]+(-[a-z0-9]+)+", name)
    for remedy in REMEDIES[name]:
        managers = read("packages.toml")["managers"] if remedy.install else ()
        installs = [packages.install_command(manager, remedy.install) or "" for manager in managers]
        values = [*remedy.set.values(), *remedy.prepend.values(), *remedy.append.values()]
        text = " ".join([remedy.summary, *remedy.commands, *installs, *values])
        assert {*PLACEHOLDER.findall(text), remedy.torch_cuda} <= {*VALUES, *LOG_VALUES, None}
        assert {*remedy.when, *remedy.unless, remedy.verified_when} <= {*CONDITIONS, None}


def test_every_condition_is_used():
    remedies = [remedy for group in REMEDIES.values() for remedy in group]
    assert {n for r in remedies for n in (*r.when, *r.unless, r.verified_when) if n} == set(
        CONDITIONS
    )


def words_with_dashes():
    """Every string in the source that is spelt like a cause id, apart from conditions' names."""
    for path in PACKAGE.glob("**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            text = node.value if isinstance(node, ast.Constant) else None
            if isinstance(text, str) and re.fullmatch("[a-z][a-z0-9]*(-[a-z0-9]+)+", text):
                yield text


# Encodings, packages, folders and the values of enums. A misspelt cause id is none of these.
NOT_CAUSES = """
    conda-forge conda-meta cuda-links cuda-toolkit driver-error flash-attn ignores-archs no-driver
    no-gpu no-infiniband no-p2p no-torch nvidia-ml-py opdoctor-1 optional-binary pip-build-env
    py-cpuinfo sbsa-linux shared-cache site-packages system-out torch-abi us-ascii utf-16 utf-8
    utf-8-sig whatever-the-cause wrong-result
"""


def test_the_source_names_only_causes_in_the_catalogue():
    named = set(words_with_dashes()) - set(CONDITIONS) - set(NOT_CAUSES.split())
    assert len(named) > 70
    assert sorted(named - set(causes())) == []


@pytest.mark.parametrize("cause", causes().values(), ids=lambda cause: cause.id)
def test_a_page_has_no_stand_in_for_an_example(cause):
    for example in page(cause)["looks_like"]:
        assert not re.search(r"(?<![\w.+-])[xy](?![\w-])", example)


def test_a_page_says_when_each_remedy_applies_and_leads_with_the_usual_case():
    about = page(causes()["kernel-arch-mismatch"])
    assert about["looks_like"][0] == "RuntimeError: CUDA error: invalid device function"
    assert about["remedies"][0]["commands"] == ["export TORCH_CUDA_ARCH_LIST=<gpu archs>"]
    (rare,) = (remedy for remedy in about["remedies"] if "will not help" in remedy["summary"])
    assert rare["applies"] == "if the library says that it does not support the GPU"
    text = " ".join(render_cause("driver-missing", "text").split())
    assert "If the job runs in Apptainer: Give the container the host's GPUs. apptainer" in text
