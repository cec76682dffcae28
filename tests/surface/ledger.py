"""What was promised, one file for each subject and one line for each promise."""

import os
from pathlib import Path

PROMISED = Path(__file__).with_name("promised")


def recorded(subject):
    return set((PROMISED / f"{subject}.txt").read_text().splitlines())


def hold(subject, found, *, implied=lambda line: False):
    """With PROMISE=1 new lines are recorded. Nothing but an edit by hand removes one."""
    found, promised = set(found), recorded(subject)
    broken = sorted(line for line in promised - found if not implied(line))
    assert not broken, f"these promises of {subject}.txt no longer hold:\n" + "\n".join(broken)
    if os.environ.get("PROMISE"):
        (PROMISED / f"{subject}.txt").write_text("".join(f"{line}\n" for line in sorted(found)))
    new = sorted(found - recorded(subject))
    assert not new, "to promise these for good, run this test with PROMISE=1:\n" + "\n".join(new)
