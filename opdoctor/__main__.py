"""`python -m opdoctor`."""

import contextlib
import os
import sys

# Python puts the current folder first, where a user's rich.py or secrets.py would hide a library.
with contextlib.suppress(OSError):  # it may have been deleted
    if sys.path[0] == os.getcwd():
        del sys.path[0]

from opdoctor.cli.main import main

main()
