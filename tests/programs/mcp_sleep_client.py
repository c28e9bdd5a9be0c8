"""Uses a server that sleeps, with the official client. Arguments: gateway, function, mode."""

import json
import sys
from urllib.request import urlopen

import anyio

from mcp import Client

gateway, function, mode = sys.argv[1:]


def is_asleep():
    with urlopen(f"{gateway}/status-function/{function}") as status:
        return json.load(status)["NumberRequested"] == 0


async def until_asleep():
    while not is_asleep():
        await anyio.sleep(0.05)


async def main():
    await until_asleep()
    async with Client(f"{gateway}/mcp/{function}", mode=mode) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert "process_id" in names, names
        assert (await client.list_prompts()).prompts
        assert is_asleep(), "listing woke it"
        first = await client.call_tool("process_id")
        await until_asleep()
        second = await client.call_tool("process_id")
        assert first.content[0].text != second.content[0].text
        print(client.protocol_version)


anyio.run(main)
