"""Prints what an interpreter is and where the packages named in its arguments are.

It imports none of them. Unlike the workers it runs on any Python, 2.7 included, so it has no
functions to annotate and no f-strings.
"""

import json
import os
import sys
import sysconfig

here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]

folders = {}
for name in sys.argv[1:]:
    origins = [os.path.join(entry, name, "__init__.py") for entry in sys.path]
    try:
        import importlib.util

        # Editable installs are found only by their import hook.
        origins.insert(0, getattr(importlib.util.find_spec(name), "origin", None) or "")
    except Exception:
        pass
    found = [origin for origin in origins if os.path.isfile(origin)]
    if found:
        folders[name] = os.path.dirname(found[0])

description = {
    "version": ".".join(map(str, sys.version_info[:3])),
    "abiflags": getattr(sys, "abiflags", ""),
    "prefix": sys.prefix,
    "is_venv": hasattr(sys, "real_prefix") or sys.prefix != getattr(sys, "base_prefix", sys.prefix),
    # The scheme that torch asks for. Debian's default one points into /usr/local.
    "include_dir": sysconfig.get_path("include", "nt" if os.name == "nt" else "posix_prefix"),
    "path": sys.path,
    "folders": folders,
}
sys.stdout.write("\nopdoctor-python " + json.dumps(description) + "\n")
