import re
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.machine import Machine

EXAMPLE = Path(__file__).parents[2] / "examples/train.py"


def loss(folder, *command):
    machine = Machine(folder, sys.executable)
    machine.env.update(DS_ACCELERATOR="cpu", TORCH_EXTENSIONS_DIR=str(folder / "extensions"))
    finished = machine.execute(sys.executable, *command)
    assert finished.returncode == 0, finished.stderr
    return float(re.search(r"loss on new digits: (\S+)", finished.stdout)[1])


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory):
    reached = loss(tmp_path_factory.mktemp("torch"), EXAMPLE, "--optimizer", "torch")
    assert reached < 0.1  # from 2.3
    return reached


def test_a_model_trains_to_the_same_loss(with_torch, tmp_path):
    assert loss(tmp_path, EXAMPLE) == pytest.approx(with_torch, rel=1e-3)


@needs.module("deepspeed")
@pytest.mark.slow  # three minutes
def test_and_under_zero_2_with_offload_on_two_ranks(with_torch, tmp_path):
    launcher = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2")
    assert loss(tmp_path, *launcher, EXAMPLE, "--deepspeed") == pytest.approx(with_torch, rel=1e-3)
    assert not list(tmp_path.rglob("extensions/cpu_adam"))
