"""One operator for many clusters: where the members come from, and how a hub reaches them."""

from ctrlpy.fleet.members import Members
from ctrlpy.fleet.provider import Member, MemberProvider
from ctrlpy.fleet.secrets import MemberSecrets
from ctrlpy.fleet.session import current_member

__all__ = ["Member", "MemberProvider", "MemberSecrets", "Members", "current_member"]
