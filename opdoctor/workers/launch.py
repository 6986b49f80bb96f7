"""Entry point of every worker: `python launch.py MODULE.FUNCTION JSON-ARGUMENTS`."""

import importlib
import os
import sys
import types

PACKAGE = "opdoctor_workers"


def main() -> None:
    # opdoctor's folder becomes a package under another name, and its __init__.py is not run.
    # So nothing of opdoctor's environment gets onto the job's path.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    sys.modules[PACKAGE] = package = types.ModuleType(PACKAGE)
    package.__path__ = [os.path.dirname(here)]
    importlib.import_module(f"{PACKAGE}.workers.channel").serve(sys.argv[1], sys.argv[2])


if __name__ == "__main__":
    main()
