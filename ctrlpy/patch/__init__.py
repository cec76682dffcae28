"""Saving the edits made to an object, without undoing anyone else's."""

from ctrlpy.patch.helper import PatchHelper

__all__ = ["PatchHelper"]
