"""The routes of the debug endpoint: `/`, `/status` and `/explain`."""

import functools
import ipaddress
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager

from aiohttp import web

from ctrlpy.manager import endpoints
from ctrlpy.manager.debug import page, wording
from ctrlpy.manager.debug.state import Inspector

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": page.POLICY,
    "X-Content-Type-Options": "nosniff",
}
_FORM = "Name an object as KIND/NAME or KIND/NAMESPACE/NAME."


def serve_debug(inspector: Inspector, address: str) -> AbstractAsyncContextManager[str]:
    """Yields the `host:port` that was bound."""
    views = {"/": _page, "/status": _status, "/explain": _explain}
    routes = {path: functools.partial(_answer, inspector, view) for path, view in views.items()}
    return endpoints.serve("the debug endpoint", address, routes)


async def _answer(
    inspector: Inspector,
    view: Callable[[Inspector, Mapping[str, str]], web.Response],
    request: web.Request,
) -> web.Response:
    # Any web site could point a name of its own at this address, and read the answers.
    if _is_direct(request.url.host or ""):
        response = view(inspector, request.query)
    else:
        response = web.Response(status=403, text="Use an IP address or localhost, not a name.\n")
    response.headers.update(_HEADERS)
    return response


def _is_direct(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return True


def _parse(query: Mapping[str, str]) -> tuple[str, str, str | None, str] | None:
    kind, *key = query.get("object", "").strip().split("/")
    if not (kind and len(key) in (1, 2) and all(key)):
        return None
    return kind, key[-1], key[0] if len(key) == 2 else None, query.get("cluster", "")


def _status(inspector: Inspector, _query: Mapping[str, str]) -> web.Response:
    return web.json_response(inspector.status())


def _explain(inspector: Inspector, query: Mapping[str, str]) -> web.Response:
    if named := _parse(query):
        return web.json_response(inspector.explain(*named))
    return web.Response(status=400, text=f"{_FORM}\n")


def _page(inspector: Inspector, query: Mapping[str, str]) -> web.Response:
    if not (asked := query.get("object", "").strip()):
        sections = wording.status_sections(inspector.status())
    elif named := _parse(query):
        sections = wording.explain_sections(inspector.explain(*named))
    else:
        sections = [wording.Section("That names no object", [_FORM])]
    return web.Response(text=page.render(sections, asked), content_type="text/html")
