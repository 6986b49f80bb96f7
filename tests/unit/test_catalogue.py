"""Invariants of checks/, and a line that shows each signature."""

import re

import pytest

from opdoctor.knowledge import packages
from opdoctor.knowledge.catalogue import causes
from opdoctor.knowledge.files import read
from opdoctor.knowledge.log_reading import setting, symptoms
from opdoctor.knowledge.signatures import signatures
from opdoctor.logs.signatures import sightings
from opdoctor.remedies.advice import LOG_VALUES, PLACEHOLDER, VALUES
from opdoctor.remedies.conditions import CONDITIONS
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


@pytest.mark.parametrize("cause", causes().values(), ids=lambda cause: cause.id)
def test_remedies_use_only_names_that_exist(cause):
    assert re.fullmatch("[a-z0-9]+(-[a-z0-9]+)+", cause.id)
    for remedy in cause.remedies:
        managers = read("packages.toml")["managers"] if remedy.install else ()
        installs = [packages.install_command(manager, remedy.install) or "" for manager in managers]
        values = [*remedy.set.values(), *remedy.prepend.values(), *remedy.append.values()]
        text = " ".join([remedy.summary, *remedy.commands, *installs, *values])
        assert set(PLACEHOLDER.findall(text)) <= {*VALUES, *LOG_VALUES}
        assert {*remedy.when, *remedy.unless} <= set(CONDITIONS)


def test_rules_name_only_causes_in_the_catalogue():
    source = "".join(path.read_text() for path in PACKAGE.glob("rules/**/*.py"))
    named = set(
        re.findall(r'(?:Diagnosis\(|\(\s*facts,(?: request,)?|_proof\()\s*"([\w-]+)"', source)
    )
    assert len(named) > 20
    assert named <= set(causes())
