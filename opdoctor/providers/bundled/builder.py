"""Follows a recipe in a scratch folder."""

from pathlib import Path

from opdoctor.children import tasks
from opdoctor.children.supervisor import Supervisor
from opdoctor.children.tasks import Deadline
from opdoctor.model.trial import Failure, FailureKind, Step
from opdoctor.providers.bundled.recipes import OUTPUT, Recipe


def build(supervisor: Supervisor, recipe: Recipe, deadline: Deadline) -> Path | Failure:
    try:
        folder = supervisor.folder(recipe.name)
    except OSError as error:
        return Failure(Step.COMPILE, FailureKind.ERROR, str(error))
    outcomes = tasks.side_by_side(
        lambda unit: supervisor.run(unit.full_command, deadline, cwd=folder), recipe.units
    )
    if failed := next((outcome for outcome in outcomes if not outcome.ok), None):
        return failed.failure(Step.COMPILE)
    linked = supervisor.run(recipe.link_command, deadline, cwd=folder)
    if not linked.ok:
        return linked.failure(Step.LINK)
    if not (folder / OUTPUT).is_file():
        complaint = "the linker reported success and wrote no file"
        return Failure(Step.LINK, FailureKind.ERROR, complaint, linked.command)
    return folder / OUTPUT
