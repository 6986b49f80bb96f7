"""Commands that touch an installed package go back to where it came from, or are left out."""

import json
import shlex
from dataclasses import replace

import pytest

from opdoctor.model.facts import known
from opdoctor.model.origin import Origin, Source
from opdoctor.model.released import DeepSpeed
from opdoctor.model.report import Finding, Severity
from opdoctor.model.request import Request
from opdoctor.probes.origins import origin_of_folder
from opdoctor.providers.registry import built_in_registry
from opdoctor.remedies.situation import NoSafeCommand, Situation
from tests.unit.described import gpu_node, python, remedies_for, torch

COMMIT = "0123abc" * 5


@pytest.fixture
def advice(tmp_path):
    """Lays a package out as its installer would, and gives a command's words or the refusal."""
    site = tmp_path / "lib/python3.10/site-packages"

    def advise(value, name, version, installer="pip", direct=None, conda=None, **where):
        folder = where.get("site", site)
        record = folder / f"{name.replace('-', '_')}-{version}.dist-info"
        record.mkdir(parents=True, exist_ok=True)
        (record / "INSTALLER").write_text(f"{installer}\n")
        if direct:
            (record / "direct_url.json").write_text(json.dumps(direct))
        if conda:
            (tmp_path / "conda-meta").mkdir()
            (tmp_path / "conda-meta/{name}-{version}-{build}.json".format_map(conda)).write_text(
                json.dumps(conda)
            )
        interpreter = replace(python(prefix=str(tmp_path)), site_dirs=(str(folder), str(site)))
        environment = {"PYTHONPATH": str(where["site"])} if "site" in where else {}
        imported = where.get("imported", folder / name)
        origin = origin_of_folder(name, imported, interpreter, environment)
        facts = gpu_node(python=interpreter, torch=where.get("torch", torch("2.4.1+cu121", "12.1")))
        facts = replace(
            facts,
            origins=known({name: origin}, "test"),
            deepspeed=known(DeepSpeed("0.15.0", str(imported)), "test"),
        )
        vocabulary = built_in_registry().adviser.vocabulary
        finding = Finding("torch-abi-mismatch", Severity.ERROR, "", "", details={"package": name})
        try:
            return shlex.split(vocabulary.value(value, Situation(facts, Request(), finding, None)))
        except NoSafeCommand as refusal:
            return str(refusal)

    return advise


def test_a_package_with_sources_is_built_at_its_own_version(advice):
    command = advice("rebuild_package", "flash-attn", "2.7.4.post1")
    assert command[0] == "FLASH_ATTENTION_FORCE_BUILD=TRUE"
    assert command[-3:] == ["--no-binary", "flash-attn", "flash-attn==2.7.4.post1"]
    assert "--no-deps" in command


@pytest.mark.parametrize("name", ["torchcodec", "torchvision", "vllm", "bitsandbytes"])
def test_a_package_with_no_sources_on_the_index_is_never_built(advice, name):
    assert "cannot be built from the index" in advice("rebuild_package", name, "1.0.0")
    assert advice("reinstall_package", name, "1.0.0")[-1] == f"{name}==1.0.0"


def test_a_tagged_build_comes_from_pytorchs_index(advice):
    index = ["--index-url", "https://download.pytorch.org/whl/cu126"]
    assert advice("reinstall_package", "torchvision", "0.21.0+cu126")[-3:] == [
        "torchvision==0.21.0",
        *index,
    ]


@pytest.mark.parametrize("value", ["rebuild_package", "reinstall_package"])
def test_an_unknown_name_is_never_asked_of_an_index(advice, value):
    assert "somebody else's package" in advice(value, "acme-kernels", "1.2")


@pytest.mark.parametrize("editable", [False, True])
def test_a_folder_is_built_from_that_folder_while_it_is_there(advice, tmp_path, editable):
    sources = tmp_path / "my sources"
    direct = {"url": sources.as_uri(), "dir_info": {"editable": editable}}
    assert "that is gone" in advice("rebuild_package", "acme", "1.2", direct=direct)
    sources.mkdir()
    command = advice("rebuild_package", "acme", "1.2", direct=direct)
    assert (command[-1], "-e" in command, "acme" in command) == (str(sources), editable, False)


def test_a_repository_is_built_at_the_same_commit(advice):
    direct = {"url": "https://git.example/ds", "vcs_info": {"vcs": "git", "commit_id": COMMIT}}
    command = advice("rebuild_deepspeed", "deepspeed", "0.15.0+abc", direct=direct)
    assert command[-1] == f"deepspeed @ git+https://git.example/ds@{COMMIT}"
    assert "git.example" in advice("upgrade_deepspeed", "deepspeed", "0.15.0+abc", direct=direct)


def test_a_wheel_from_a_url_is_fetched_again_and_not_built(advice):
    direct = {"url": "https://files.example/flash_attn-2.8-cp310.whl", "archive_info": {}}
    assert advice("reinstall_package", "flash-attn", "2.8", direct=direct)[-1] == direct["url"]
    assert "Take the new build from" in advice(
        "rebuild_package", "flash-attn", "2.8", direct=direct
    )


def test_a_url_with_credentials_is_in_no_command(advice):
    direct = {"url": "https://me:hunter2hunter2@files.example/a-1.whl", "archive_info": {}}
    assert "with credentials" in advice("reinstall_package", "a", "1", direct=direct)


def test_a_fork_is_never_replaced_from_the_index(advice, tmp_path):
    fork = tmp_path / "fork"
    fork.mkdir()
    direct = {"url": fork.as_uri(), "dir_info": {"editable": True}}
    edited = {"direct": direct, "imported": fork / "deepspeed"}
    assert "replace your own" in advice("upgrade_deepspeed", "deepspeed", "0.15.0", **edited)
    assert advice("reinstall_deepspeed", "deepspeed", "0.15.0", **edited)[-2:] == ["-e", str(fork)]


@pytest.mark.parametrize("value", ["upgrade_deepspeed", "reinstall_deepspeed", "rebuild_deepspeed"])
def test_a_checkout_that_hides_an_installed_release_is_what_counts(advice, tmp_path, value):
    checkout = tmp_path / "DeepSpeed/deepspeed"
    assert f"this change in {checkout}" in advice(value, "deepspeed", "0.15.0", imported=checkout)


def test_condas_package_is_left_to_conda(advice, tmp_path):
    record = {"name": "flash-attn", "version": "2.8", "build": "h1_0", "channel": "conda-forge"}
    built_elsewhere = {"url": "file:///home/conda/feedstock_root/work", "dir_info": {}}
    command = advice("reinstall_package", "flash-attn", "2.8", "conda", built_elsewhere, record)
    assert command[1:] == [
        "install",
        "-p",
        str(tmp_path),
        "-c",
        "conda-forge",
        "--force-reinstall",
        "flash-attn=2.8=h1_0",
    ]
    assert "with conda, not with pip" in advice("rebuild_package", "flash-attn", "2.8", "conda")


def test_a_system_package_is_left_to_the_system(advice):
    assert "system's package manager" in advice("reinstall_package", "triton", "3.0", "debian")


def test_a_copy_on_pythonpath_is_replaced_where_it_is(advice, tmp_path):
    command = advice("upgrade_deepspeed", "deepspeed", "0.15.0", site=tmp_path / "extra")
    assert command[-5:] == ["--target", f"{tmp_path}/extra", "--upgrade", "--no-deps", "deepspeed"]


@pytest.mark.parametrize(
    ("version", "ending"),
    [
        ("2.6.0+cu124", "torch==2.6.0 --index-url https://download.pytorch.org/whl/cu124"),
        ("2.6.0+cpu", "torch==2.6.0 --index-url https://download.pytorch.org/whl/cpu"),
        ("2.14.0.dev20260701+cu126", "--index-url https://download.pytorch.org/whl/nightly/cu126"),
    ],
)
def test_torch_is_reinstalled_as_the_same_build(advice, version, ending):
    command = advice("reinstall_torch", "torch", version, torch=torch(version, "12.4"))
    assert " ".join(command).endswith(ending)


@pytest.mark.parametrize("version", ["2.8.0a0+34c6371d24.nv25.08", "2.9.0a0+git1a2b3c4"])
def test_a_vendors_torch_and_what_was_built_for_it_get_no_command(advice, version):
    theirs = torch(version, "13.0")
    assert "vendor's build" in advice("reinstall_torch", "torch", version, torch=theirs)
    assert "vendor's build" in advice("reinstall_package", "torchvision", "0.23.0", torch=theirs)


def test_each_of_several_damaged_packages_gets_its_own_advice():
    versions = {"torchvision": "0.21.0", "acme": "1.2", "xformers": "0.0.29"}
    origins = {name: Origin(name, version, Source.INDEX) for name, version in versions.items()}
    details = {"provider": "package", "package": " ".join(versions)}
    finding = Finding("binary-damaged", Severity.ERROR, "", "", details=details)
    remedy = remedies_for(gpu_node(origins=origins), Request(), finding)[0]
    assert [line.split()[-1] for line in remedy.commands] == [
        "torchvision==0.21.0",
        "xformers==0.0.29",
    ]
    assert "Take acme 1.2 from where you got it" in remedy.summary
