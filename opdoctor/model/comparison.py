"""The result of `diff`."""

from dataclasses import dataclass

NONE = "none"  # the value of what a machine is known to lack


@dataclass(frozen=True)
class Difference:
    key: str
    label: str
    working: str
    failing: str
    reason: str | None  # why it can matter; None for noise


@dataclass(frozen=True)
class Comparison:
    working: str  # the files
    failing: str
    differences: tuple[Difference, ...]  # the likeliest culprit first
    hidden: int = 0  # noise that was left out
    one_sided: tuple[str, ...] = ()  # what only one report tells, and so was not compared
    compared: int = 0  # how many values that can matter both reports tell

    @property
    def verdict(self) -> str:
        if any(difference.reason for difference in self.differences):
            return "DIFFERENT"
        return "SAME" if self.compared else "UNSURE"
