"""The provider for --package. Each package is an op, and each of its binaries a part."""

from collections.abc import Iterator, Mapping

from opdoctor.knowledge import distributions
from opdoctor.knowledge.manifests import Manifest
from opdoctor.logs.reading import Reading
from opdoctor.model.diagnosis import Diagnosis
from opdoctor.model.facts import Facts, known
from opdoctor.model.observations import Observations
from opdoctor.model.report import Severity
from opdoctor.model.request import Request
from opdoctor.model.trial import Failure, Installed, Step, Trial
from opdoctor.probes.package_files import PackageFiles, find_package
from opdoctor.providers.api import Provider
from opdoctor.providers.package.trials import try_package
from opdoctor.rules.log.subject import binary_owners
from opdoctor.rules.observed import diagnose
from opdoctor.rules.rulebook import Record
from opdoctor.trials.context import Context


def _packages(facts: Facts, request: Request) -> list[PackageFiles]:
    """Finds the packages' files. Raises InputError for one that is not installed."""
    python, variables = facts.python.value, facts.environment.value or {}
    names = dict.fromkeys(request.packages)
    return [find_package(name, python, variables) for name in names] if python else []


def _not_built(trial: Trial, facts: Facts, request: Request) -> Iterator[Diagnosis]:
    if trial.installed is Installed.NO:
        summary = f"{trial.op} is installed without any compiled code"
        yield Diagnosis("op-not-built", summary, certain=False, if_needed=Severity.WARNING)


class PackageProvider(Provider):
    trial_rules = (_not_built,)

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.heading = "Packages"

    def detect(self, facts: Facts, request: Request, folders: Mapping[str, str]) -> Facts:
        origins = {package.name: package.origin for package in _packages(facts, request)}
        every = {**origins, **(facts.origins.value or {})}
        return Facts(origins=known(every, "package metadata")) if origins else Facts()

    def is_examined(self, facts: Facts, request: Request) -> bool:
        return bool(request.packages)

    def prove(self, context: Context) -> Observations:
        load = not (context.skip_reason() or context.torch_failure)
        packages = _packages(context.facts, context.request)
        return Observations(tuple(t for p in packages for t in try_package(context, p, load=load)))

    def is_needed(self, trial: Trial, record: Record) -> bool:
        return True

    def diagnose(self, trial: Trial, failure: Failure, record: Record) -> Diagnosis:
        subject = trial.op if failure.step is Step.IMPORT and not trial.artefact else trial.part
        return diagnose(subject, failure, record.facts, is_name=True)

    def subject_in(self, reading: Reading, text: str) -> dict[str, str]:
        name = next(filter(None, map(distributions.owner_of, binary_owners(text))), None)
        return {"provider": self.name, "ops": name, "package": name} if name else {}


PROVIDER = PackageProvider
