"""Imports aiohttp, but puts off reading the system's certificate authorities.

aiohttp reads them twice on import, which takes a tenth of an operator's start and megabytes of
memory. ctrlpy never uses aiohttp's own TLS contexts. Other code in the process may, so the context
that verifies gets its authorities just before its first connection.
"""

import os
import ssl
import sys
from typing import Any

_VARIABLE = "SSL_CERT_FILE"


def _import_aiohttp() -> None:
    chosen, os.environ[_VARIABLE] = os.environ.get(_VARIABLE), os.devnull
    try:
        from aiohttp import connector
    finally:
        del os.environ[_VARIABLE]
        if chosen is not None:
            os.environ[_VARIABLE] = chosen
    context: ssl.SSLContext = vars(connector)["_SSL_CONTEXT_VERIFIED"]
    wrap_bio = context.wrap_bio

    def load_first(*arguments: Any, **keywords: Any) -> ssl.SSLObject:
        context.load_default_certs()
        vars(context).pop("wrap_bio", None)
        return wrap_bio(*arguments, **keywords)

    vars(context)["wrap_bio"] = load_first


if "aiohttp" not in sys.modules:
    _import_aiohttp()
