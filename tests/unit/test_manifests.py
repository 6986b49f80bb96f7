"""Manifests as authors get them wrong, and their causes as the engine reads them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdoctor import InputError
from opdoctor.flows.read_log import explain
from opdoctor.logs.causes import causes_shown
from opdoctor.providers.plug_ins import given_registry
from opdoctor.workers.channel import WrongResult
from opdoctor.workers.declared import compare

MANIFEST = """api = 1
name = "acme"
[[op]]
name = "add"
check = "checks:add"
[[cause]]
id = "acme-no-binary"
title = "Acme has no binary for this CUDA"
consequence = "It falls back to the CPU."
[[cause.signatures]]
line = 'No binary for CUDA (?P<cuda_12>\\S+)( on (?P<host_name>\\w+))?'
like = "No binary for CUDA 12.1"
unlike = "A binary for CUDA 12.1"
[[cause.remedies]]
summary = "Build it for CUDA {cuda_12}"
scope = "user"
commands = ["make CUDA={cuda_12}"]
[[cause.remedies]]
summary = "Build it on {host_name}"
scope = "user"
commands = ["ssh {host_name} make"]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("manifests")


def registry_of(folder, text=MANIFEST):
    (folder / "provider.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return given_registry([folder])


def explained(folder, log, text=MANIFEST):
    (folder / "log").write_text(log)
    return explain([str(folder / "log")], registry_of(folder, text))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("api = 1", "api = 2", "`api`"),
        ("api = 1", "", "missing required field `api`"),
        ('"acme"', '"a/b"', "`name`"),
        ('"acme"', '"deepspeed"', "name: there is a provider deepspeed already"),
        ('"acme"', "acme", "line 2"),
        ("check =", "chek =", r"unknown field `chek` - at `op\[0\]`. Did you mean check\?"),
        ('check = "checks:add"', "", r"needs a `check` or a `binary`.*op\[0\]"),
        ('"checks:add"', '"../x:add"', r"op\[0\].check"),
        ('name = "add"', 'name = "add"\nrequires = ["gpu"]', r"op\[0\].requires\[0\]"),
        ('name = "add"', 'name = "add"\nmin_capability = "8.0"', 'needs "device"'),
        ('name = "add"', 'name = "add"\ntolerance = inf', r"op\[0\].tolerance"),
        ("[[cause]]", '[[op]]\nname = "add"\nbinary = "a"\n[[cause]]', "Two ops are called add"),
        ('"acme-no-binary"', '"no-binary"', r"cause\[0\].id: it must start with acme-"),
        ("title =", 'after = "disk-ful"\ntitle =', r"cause\[0\].after: .*Did you mean disk-full"),
        ("title =", 'traits = ["vage"]\ntitle =', r"cause\[0\].traits\[0\]"),
        ("No binary for CUDA (", "((", r"cause\[0\].signatures\[0\].line: missing \)"),
        ("CUDA={cuda_12}", "CUDA={cuda_21}", r"remedies\[0\]: unknown placeholder 'cuda_21'"),
        ("CUDA={cuda_12}", "{usual_toolkit}", r'remedies\[0\]: .* needs "log" in `when`'),
        ('scope = "user"', 'scope = "user"\nwhen = ["dokcer"]', r"remedies\[0\].when: .*docker"),
        ('scope = "user"', 'install = "libfoo"', r"remedies\[0\].install"),
        ('scope = "user"', "", r"needs a `summary` and a `scope`.*remedies\[0\]"),
        ('scope = "user"', 'scope = "user"\nset = { "A; rm" = "1" }', r"remedies\[0\].set"),
        ("[[op]]", "[conditions]\nlog = {}\n[[op]]", "conditions.log: that name is taken"),
        (
            'make"]\n',
            'make"]\n[[cause.remedies]]\nuse = "a"\n[[shared.a]]\nuse = "a"',
            "using itself",
        ),
    ],
)
def test_a_wrong_manifest_is_refused_with_its_file_and_key(folder, old, new, complaint):
    assert old in MANIFEST
    with pytest.raises(InputError, match=rf"provider\.toml: .*{complaint}"):
        registry_of(folder, MANIFEST.replace(old, new, 1))


def test_a_manifest_as_windows_saves_it_is_read_or_refused_by_name(folder):
    assert (
        "acme" in registry_of(folder, MANIFEST.replace("\n", "\r\n").encode("utf-8-sig")).providers
    )
    with pytest.raises(InputError, match="not UTF-8"):
        registry_of(folder, MANIFEST.encode("utf-16"))


@settings(max_examples=150)
@given(st.integers(0, len(MANIFEST)), st.integers(0, 9), st.text("[]{}()=\"'\n\\.a1*", max_size=3))
def test_any_damage_to_a_manifest_is_refused_or_leaves_a_usable_one(folder, at, cut, inserted):
    try:
        report = explained(
            folder, "CUDA out of memory", MANIFEST[:at] + inserted + MANIFEST[at + cut :]
        )
    except InputError as error:
        assert "provider.toml: " in str(error)  # noqa: PT017
    else:
        assert report.findings


def test_named_groups_fill_a_remedy_and_one_that_did_not_match_loses_none(folder):
    built, elsewhere = explained(folder, "No binary for CUDA $(id);").findings[0].remedies
    assert built.commands == ("make CUDA='$(id);'",)
    assert elsewhere.summary == "Build it on the host name. Fill in and run `ssh <host name> make`"
    assert elsewhere.commands == ()


@pytest.mark.parametrize("filler", [0, 30_000], ids=["short", "long"])
@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        ("(?i)no binary for", "NO Binary For"),
        ("(?i:no binary for)", "NO Binary For"),
        ("(?i:no) Binary (?-i:For)", "NO Binary For"),
        ("(?i)éCHEC", "Échec"),
        (r"^[A-Z]{4}\d{4}$", "ACME1234"),
    ],
)
def test_a_pattern_that_ignores_case_or_has_no_plain_text_is_found(folder, pattern, line, filler):
    head = MANIFEST.partition("[[cause.signatures]]")[0]
    text = f"{head}[[cause.signatures]]\nline = '{pattern}'\nlike = 'a'\nunlike = 'b'\n"
    padding = "some other output\n" * filler
    (finding,) = explained(folder, f"{padding}{line}\n{padding}", text).findings
    assert (finding.id, finding.lines[0].number) == ("acme-no-binary", filler + 1)
    assert causes_shown(line, registry_of(folder, text).catalogue)[0].cause == "acme-no-binary"


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20), st.data())
def test_one_wrong_element_fails_a_comparison(values, data):
    assert compare(([value * (1 + 1e-7) for value in values], values), 1e-5) == len(values)
    at = data.draw(st.integers(0, len(values) - 1))
    wrong = data.draw(
        st.sampled_from([values[at] + 1 + abs(values[at]), float("nan"), float("inf"), "0"])
    )
    with pytest.raises(WrongResult, match=rf"result\[{at}\]"):
        compare(([*values[:at], wrong, *values[at + 1 :]], values), 1e-5)


@pytest.mark.parametrize("pair", [([1, 2], [[1, 2]]), ([1], [1, 1]), (None, 1), (10**9 + 1, 10**9)])
def test_another_shape_or_whole_number_is_a_wrong_result(pair):
    with pytest.raises(WrongResult):
        compare(pair, 1e-5)
