"""What the API server was asked, by its own count."""

from ctrlpy.sandbox import AuditRecord, Sandbox
from ctrlpy.testing.operator import Operator


class Recorder:
    """The requests that a sandbox has answered since this was made, or since the last `mark`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.mark()

    def mark(self) -> None:
        """Forget all requests so far."""
        self._start = len(self._sandbox.requests())

    def requests(
        self, *, by: Operator | None = None, namespace: str | None = None
    ) -> list[AuditRecord]:
        """Oldest first, refused ones included. Default: anyone's, in any namespace or none."""
        if not isinstance(by, Operator | None):
            raise TypeError(f"by= takes the Operator that operate() returned, not {by!r}")
        return [
            record
            for record in self._sandbox.requests()[self._start :]
            if (by is None or record.user_agent.endswith(by._agent))  # noqa: SLF001 - same package
            and namespace in (None, record.namespace)
        ]

    def writes(
        self, *, by: Operator | None = None, namespace: str | None = None
    ) -> list[tuple[str, str]]:
        """The writes among those, such as `("patch", "widgets/status")`.

        Events are left out: they are sent in the background, at no fixed point.
        """
        return [
            (record.verb, f"{record.resource}/{record.subresource}".rstrip("/"))
            for record in self.requests(by=by, namespace=namespace)
            if record.is_write and record.resource != "events"
        ]
