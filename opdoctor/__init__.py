"""Finds out whether PyTorch and DeepSpeed native ops work here, by building and running them."""

from opdoctor.api import check, format_report
from opdoctor.errors import InputError
from opdoctor.model.report import Finding, Op, Remedy, Report, Scope, Severity
from opdoctor.version import VERSION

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
