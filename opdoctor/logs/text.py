"""Tool output as clean lines."""

import re

from opdoctor.privacy.secrets import shortened

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Signatures are tried on each line, and a template error can fill megabytes with one.
_LONGEST_LINE = 2000


def clean_lines(output: str) -> list[str]:
    lines = (_ESCAPE_SEQUENCE.sub("", line).rstrip() for line in re.split(r"[\r\n]", output))
    return [
        shortened(line, _LONGEST_LINE) if len(line) > _LONGEST_LINE else line
        for line in lines
        if line
    ]
