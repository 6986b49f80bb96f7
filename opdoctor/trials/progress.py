"""How trials tell a front end what they are doing."""

from collections.abc import Callable

# Called from any thread with a task's name and what it is doing now, or None once it is done.
Progress = Callable[[str, str | None], None]


def silent(task: str, activity: str | None) -> None:
    """The Progress that shows nothing."""
