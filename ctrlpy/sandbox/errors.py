"""The sandbox's one exception."""


class SandboxError(Exception):
    """The sandbox could not be installed or started, or a command sent to it failed."""
