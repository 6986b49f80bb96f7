"""One module per command: parse, call, render."""

import gc

# Starting up makes many objects and no garbage. Looking for some costs a twentieth of --quick.
gc.set_threshold(50_000)
