"""What trials found out."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import Facts, merged
from opdoctor.model.trial import Trial


@dataclass(frozen=True)
class Observations:
    trials: tuple[Trial, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()  # of failures that belong to no single op
    facts: Facts = field(default_factory=Facts)  # only those that are new


def combined(parts: Iterable[Observations]) -> Observations:
    parts = list(parts)
    trials = tuple(trial for part in parts for trial in part.trials)
    diagnoses = tuple(diagnosis for part in parts for diagnosis in part.diagnoses)
    return Observations(trials, diagnoses, merged(Facts(), *(p.facts for p in parts)))
