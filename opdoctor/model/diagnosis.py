"""What a rule concludes, before it is weighed against the trials and the job's needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from opdoctor.model.report import Severity
from opdoctor.model.trial import Requirement, Stage, Trial


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    summary: str
    evidence: tuple[str, ...] = ()
    details: Mapping[str, str] = field(default_factory=dict)
    requires: tuple[Requirement, ...] = ()  # it concerns the ops that have all of these
    provider: str | None = None  # and that are this provider's
    stage: Stage | None = Stage.PREFLIGHT  # one of them passing this stage disproves it
    certain: bool = True  # they must fail, rather than being at risk or beyond proof
    if_needed: Severity = Severity.ERROR
    otherwise: Severity | None = Severity.INFO  # None: not worth a finding
    only_with_ops: bool = False  # no finding when it concerns no op
    observed: bool = False  # drawn from a failure, rather than predicted
    context: tuple[str, ...] = ()  # the evidence that only says where it failed

    def with_evidence(self, *lines: str) -> "Diagnosis":
        return replace(self, evidence=(*self.evidence, *lines))

    def concerns(self, trial: Trial) -> bool:
        is_its_provider = self.provider in (None, trial.provider)
        return is_its_provider and bool(self.requires) and trial.requires.issuperset(self.requires)
