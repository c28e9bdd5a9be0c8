"""The official MCP client: calls the first tool at a URL, with good and bad arguments."""

import asyncio
import json
import sys

from mcp import Client


async def main(url: str, mode: str) -> None:
    async with Client(url, mode=mode) as client:
        tool = (await client.list_tools()).tools[0].name
        good = await client.call_tool(tool, {"limit": 2}, meta={"authToken": "abc"})
        bad = await client.call_tool(tool, {"limit": "two"})
        seen = [client.protocol_version, tool, good.structured_content, bad.is_error]
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
