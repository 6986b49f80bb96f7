"""Entry point of every worker: `python launch.py MODULE.FUNCTION JSON-ARGUMENTS`."""

import importlib
import importlib.util
import os
import sys

PACKAGE = "opdoctor_workers"


def main() -> None:
    # Load this folder as a package, without putting opdoctor's environment on the job's path.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(here, "__init__.py"))
    assert spec
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{PACKAGE}.channel").serve(sys.argv[1], sys.argv[2])


if __name__ == "__main__":
    main()
