import os
import signal
import subprocess
import sys

import pytest

from opdoctor.children import reaper


@pytest.mark.skipif(not os.path.isdir("/proc"), reason="needs /proc")
@pytest.mark.parametrize(("last_words", "status"), [("", -signal.SIGKILL), (".\n", 0)])
def test_a_child_that_was_never_listed_dies_if_its_parent_was_killed(last_words, status):
    mark = os.urandom(8).hex()
    ours, anothers = (
        subprocess.Popen(
            ["cat"], env={reaper.MARK: value}, stdin=subprocess.PIPE, start_new_session=True
        )
        for value in (mark, f"{mark}0")
    )
    subprocess.run([sys.executable, reaper.__file__, mark], input=last_words, text=True, check=True)
    ours.communicate()
    anothers.communicate()
    assert (ours.returncode, anothers.returncode) == (status, 0)
