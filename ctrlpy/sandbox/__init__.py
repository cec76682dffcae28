"""A real Kubernetes control plane on loopback, for tests and for trying an operator out."""

from ctrlpy.sandbox.audit import AuditRecord
from ctrlpy.sandbox.binaries import Binaries
from ctrlpy.sandbox.control_plane import Sandbox
from ctrlpy.sandbox.errors import SandboxError

__all__ = ["AuditRecord", "Binaries", "Sandbox", "SandboxError"]
