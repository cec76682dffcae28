"""The upstream projects' unmodified CRDs, samples and fixtures, read in place."""

from pathlib import Path

import pytest

UPSTREAM = Path(__file__).resolve().parents[2] / "shared" / "upstream"


def upstream(*parts):
    """A path under the upstream folder; skips the calling test or fixture where it is absent."""
    if not UPSTREAM.is_dir():
        pytest.skip("the upstream projects' files (../shared/upstream) are absent")
    return UPSTREAM.joinpath(*parts)
