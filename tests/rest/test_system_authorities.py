import os
import subprocess
import sys

PROGRAM = """
import asyncio, os, sys
import ctrlpy.rest
import aiohttp

async def main():
    print(aiohttp.connector._SSL_CONTEXT_VERIFIED.cert_store_stats()["x509"])
    try:
        async with aiohttp.request("GET", sys.argv[1]) as response:
            print(response.status)
    except aiohttp.ClientConnectorCertificateError:
        print("untrusted")
    print(os.environ.get("SSL_CERT_FILE"))

asyncio.run(main())
"""


def run(sandbox, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "SSL_CERT_FILE"} | variables
    command = [sys.executable, "-c", PROGRAM, sandbox.url]
    return subprocess.check_output(command, env=environment, text=True).split()


def test_a_programs_own_requests_get_the_systems_authorities_only_when_they_need_them(sandbox):
    assert run(sandbox, SSL_CERT_FILE=str(sandbox.ca_cert)) == ["0", "401", str(sandbox.ca_cert)]
    assert run(sandbox) == ["0", "untrusted", "None"]
