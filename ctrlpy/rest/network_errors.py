"""What aiohttp raises when a connection fails, and how to say it."""

import ssl

import aiohttp

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


def describe(error: BaseException) -> str:
    """What went wrong, without the URLs and headers that aiohttp's own messages carry."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = error.certificate_error
        return f"the server's certificate is not trusted: {getattr(cause, 'verify_message', cause)}"
    if isinstance(error, aiohttp.ClientConnectorError):
        peer = " to the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        return f"cannot connect{peer}: {error.os_error.strerror or type(error.os_error).__name__}"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the answer is not valid HTTP"
    if isinstance(error, ssl.SSLError | aiohttp.ClientOSError) and error.strerror:
        return f"the connection broke: {error.strerror}"
    return "the connection was closed before the answer was complete"
