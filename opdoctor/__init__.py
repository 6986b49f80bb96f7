"""Finds out whether PyTorch and DeepSpeed native ops work here, by building and running them."""

from opdoctor.version import VERSION

# The API is imported at its first use, because __main__.py has to run before any library loads.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from opdoctor.api import check, format_report
    from opdoctor.errors import InputError
    from opdoctor.model.report import Finding, Op, Remedy, Report, Scope, Severity

__version__ = VERSION
__all__ = [
    "Finding",
    "InputError",
    "Op",
    "Remedy",
    "Report",
    "Scope",
    "Severity",
    "check",
    "format_report",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'opdoctor' has no attribute {name!r}")
    from opdoctor import api
    from opdoctor.model import report

    return getattr(api if hasattr(api, name) else report, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
