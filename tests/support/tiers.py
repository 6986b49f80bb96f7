"""Sorts the tests into tiers, each of which includes those before it, and guards against skips."""

import re
from pathlib import Path

import pytest

TIERS = ("unit", "standard", "ci", "all")
_TESTS = Path(__file__).parents[1]
_BY_FOLDER = {"unit": "unit", "environments": "ci", "cluster": "ci"}
_BY_MARK = {"standard": "standard", "ci": "ci", "slow": "all"}


def pytest_addoption(parser):
    parser.addoption(
        "--tier",
        choices=TIERS,
        help="the last tier to run. Default: unit, or ci for files that are named",
    )
    parser.addoption(
        "--expected-skips",
        metavar="FILE",
        help="fail a test that skips for a reason that no line of this file matches",
    )


def _is_beyond(tier, config):
    names_files = config.args_source is pytest.Config.ArgsSource.ARGS
    last = config.getoption("--tier") or ("ci" if names_files else "unit")
    return TIERS.index(tier) > TIERS.index(last)


def _tier_of_folder(path):
    return _BY_FOLDER.get(path.relative_to(_TESTS).parts[0], "standard")


def pytest_ignore_collect(collection_path, config):
    """Keeps the unit tier from even importing the others, some of which import torch."""
    is_a_folder_of_tests = collection_path.parent == _TESTS and collection_path.is_dir()
    is_other = is_a_folder_of_tests and _tier_of_folder(collection_path) != "unit"
    return True if is_other and _is_beyond("standard", config) else None


def _tier_of(item):
    marked = [_BY_MARK[mark.name] for mark in item.iter_markers() if mark.name in _BY_MARK]
    return max(marked, key=TIERS.index, default=_tier_of_folder(item.path))


def pytest_collection_modifyitems(config, items):
    beyond = {item for item in items if _is_beyond(_tier_of(item), config)}
    config.hook.pytest_deselected(items=list(beyond))
    items[:] = [item for item in items if item not in beyond]


def _unless_unexpected(report, config):
    file = config.getoption("--expected-skips")
    if file and report.skipped and not hasattr(report, "wasxfail"):
        reason, lines = report.longrepr[2], Path(file).read_text().splitlines()
        if not any(re.search(line, reason) for line in lines if line and line[0] != "#"):
            report.outcome, report.longrepr = "failed", f"{file} does not expect this. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _unless_unexpected((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _unless_unexpected((yield), collector.config)
