import asyncio
import socket
import ssl

import aiohttp

from ctrlpy import pki
from ctrlpy.webhook.gate import Gate
from ctrlpy.webhook.server import Server


async def test_before_it_stops_it_ends_open_connections_with_an_answer():
    authority = await pki.Authority.generate("ca", algorithm="ec")
    spec = pki.LeafSpec(common_name="a", usages=["server"], sans=["127.0.0.1"], algorithm="ec")
    leaf, server = await authority.issue(spec), Server()
    server.use(leaf.cert_pem, leaf.key_pem)
    trust = ssl.create_default_context(cadata=authority.cert_pem.decode())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"https://127.0.0.1:{listener.getsockname()[1]}/"
        async with server.serving(listener, [], Gate()), aiohttp.ClientSession() as session:

            async def told_to_close():
                async with session.post(url, ssl=trust) as response:
                    await response.read()
                    return response.headers.get("Connection") == "close"

            assert not await told_to_close()
            parting = asyncio.create_task(server.send_callers_away())
            await asyncio.sleep(0)
            assert not parting.done()
            assert await told_to_close()
            await parting
