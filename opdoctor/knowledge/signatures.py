"""The lines of output that show each cause, from checks/signatures/."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from opdoctor.knowledge.catalogue import causes
from opdoctor.knowledge.files import read
from opdoctor.resources import CHECKS


@dataclass(frozen=True)
class Signature:
    cause: str
    line: str  # a regular expression, whose named groups become a finding's details
    like: str  # output that shows it
    unlike: str  # a near miss
    only: str | None = None  # trials, where we know what ran, or logs
    # The rest is for logs. These three are regular expressions that must be found too:
    after: str | None = None  # in the lines before
    frames: str | None = None  # in the traceback's frames
    raised_in: str | None = None  # in its last frame
    severity: str = "error"  # info is a hint, which counts only beside a symptom
    any_tone: bool = False  # the tool words it as a warning, although the job cannot go on
    says: str | None = None  # the summary, for as long as it is no error


@cache
def signatures() -> tuple[Signature, ...]:
    """In the catalogue's order."""
    files = (read(f"signatures/{path.name}") for path in sorted(CHECKS.glob("signatures/*.toml")))
    found = (Signature(c, **row) for file in files for c, rows in file.items() for row in rows)
    return tuple(sorted(found, key=lambda signature: causes()[signature.cause].rank))
