"""What an operator says when it has started in a sandbox."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctrlpy.controller import Reconciler

if TYPE_CHECKING:
    from ctrlpy.sandbox import Sandbox


def banner(sandbox: "Sandbox", stand_ins: Sequence[Reconciler[Any]], debug: str | None) -> str:
    roles = [f"  {each.name}: {(each.__doc__ or '').strip()}".splitlines()[0] for each in stand_ins]
    return "\n".join(
        [
            f"\nThe sandbox is a real API server at {sandbox.url}, removed when this program ends.",
            *(["Stand-ins:", *roles] if roles else []),
            "To look around, from another terminal:",
            f"  {sandbox.kubectl_command} get crds,namespaces",
            *([f"  ctrlpy status --address {debug}    (or open http://{debug}/)"] if debug else []),
            "",
        ]
    )
