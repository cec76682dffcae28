"""Which proxy leads to a server, by the rules of Go's net/http."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from ctrlpy.rest.errors import ConfigError
from ctrlpy.rest.settings import check_url_length, is_host


def choose_proxy(server: str, configured: str | None, environ: Mapping[str, str]) -> str | None:
    """The configured proxy, else the one that the environment names for this server."""
    if configured:
        return _checked(configured, "proxy-url")
    url = urlsplit(server)
    variable = f"{url.scheme.upper()}_PROXY"
    proxy = environ.get(variable) or environ.get(variable.lower())
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exempt = environ.get("NO_PROXY") or environ.get("no_proxy") or ""
    entries = ["127.0.0.0/8", "::1", *exempt.lower().split(",")]
    if not proxy or host == "localhost" or any(_covers(e.strip(), host, port) for e in entries):
        return None
    return _checked(proxy if "://" in proxy else f"http://{proxy}", variable)


def _checked(proxy: str, source: str) -> str:
    check_url_length(proxy, source)
    try:
        url = urlsplit(proxy)
        valid = is_host(url.hostname) and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ConfigError(f"{source} must be a URL such as http://host:3128")
    if url.scheme not in ("http", "https"):
        raise ConfigError(f"{source}: {url.scheme} proxies are not supported; use http or https")
    return proxy


def _covers(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    name, colon, entry_port = entry.rpartition(":")
    if colon and (":" not in name or name.endswith("]")):
        if entry_port != str(port):
            return False
        entry = name.strip("[]")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*")
        if domain.startswith("."):
            return host.endswith(domain)
        return bool(domain) and (host == domain or host.endswith(f".{domain}"))
    try:
        return address in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return False
