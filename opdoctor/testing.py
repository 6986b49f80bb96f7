"""For a provider's author: one call that tests a manifest, its checks and its signatures."""

import os
import sys
from dataclasses import replace

from opdoctor.api import format_report
from opdoctor.errors import InputError
from opdoctor.flows.examine import examine
from opdoctor.logs.causes import causes_shown
from opdoctor.model.report import Report, Severity
from opdoctor.model.request import Command, Request
from opdoctor.providers.plug_ins import given_registry


def assert_provider_conforms(
    manifest: str | os.PathLike[str],
    *,
    python: str | os.PathLike[str] = sys.executable,
    no_device: bool = False,
) -> Report:
    """Raises AssertionError unless the provider is sound, and proves its ops on this machine.

    Where there is no GPU, its GPU ops are left out, or with `no_device` only loaded. Returns the
    report of the check.
    """
    try:
        registry = given_registry([manifest])
    except InputError as error:
        raise AssertionError(str(error)) from None
    *_, provider = registry
    for cause in provider.manifest.cause:
        if not cause.remedies:
            raise AssertionError(f"{cause.id} has no remedy")
        for signature in cause.signatures:
            first = [match.cause for match in causes_shown(signature.like, registry.catalogue)[:1]]
            if signature.severity is Severity.ERROR and first != [cause.id]:
                raise AssertionError(f"{cause.id}: its `like` is read as {first or 'no cause'}")
            if any(m.cause == cause.id for m in causes_shown(signature.unlike, registry.catalogue)):
                raise AssertionError(f"{cause.id}: its `unlike` is read as that cause too")
    files, python = (os.fspath(manifest),), os.fspath(python)
    request = Request(Command.CHECK, provider=provider.name, provider_files=files, python=python)
    report = examine(replace(request, accelerator="cuda", no_device=True) if no_device else request)
    if not report.passed:
        raise AssertionError(format_report(report))
    return report
