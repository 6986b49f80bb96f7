"""What a judgement is made from. The flows put it together, so that no rule imports a provider."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from opdoctor.knowledge.catalogue import Catalogue
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import Facts
from opdoctor.model.request import Request
from opdoctor.model.trial import Failure, Trial

Rule = Callable[[Facts, Request], Iterable[Diagnosis]]
TrialRule = Callable[[Trial, Facts, Request], Iterable[Diagnosis]]


@dataclass(frozen=True)
class Record:
    """All that is known of one examination."""

    facts: Facts
    request: Request
    trials: Sequence[Trial]


class OpOwner(Protocol):
    """What the rules ask a provider about its own trials."""

    trial_rules: Sequence[TrialRule]

    def is_needed(self, trial: Trial, record: Record) -> bool: ...

    def diagnose(self, trial: Trial, failure: Failure, record: Record) -> Diagnosis: ...


@dataclass(frozen=True)
class Rulebook:
    catalogue: Catalogue
    rules: Sequence[Rule]
    trial_rules: Sequence[TrialRule]
    owners: Mapping[str, OpOwner]  # by provider
