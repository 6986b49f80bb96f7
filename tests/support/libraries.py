"""Builds the bundled libraries with the product's own recipes, for tests that call them."""

import os
import shutil
from pathlib import Path

from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.model.facts import Compiler
from opdoctor.providers.bundled.builder import build

DOUBLES = Path(__file__).parents[1] / "doubles"


def compiler(name="g++"):
    return Compiler((name,), name, "gcc", "")


def built(recipe, folder):
    with Supervisor(os.environ) as supervisor:
        library = build(supervisor, recipe, Deadline(600))
        assert isinstance(library, Path), library
        return shutil.copy(library, folder / f"{recipe.name}.so")


class SilentChannel:
    """Lets a worker function run inside the test."""

    def __init__(self):
        self.data = {}

    def step(self, step, activity=""):
        self.last_step = step

    def report(self, **data):
        self.data.update(data)
