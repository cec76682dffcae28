"""The test rig: a real one-node cluster in namespaces of its own. See CONTRIBUTING.md."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
"""The checkout that the rig belongs to."""
