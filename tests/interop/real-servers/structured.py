"""Prints a call's structured content, which the Python client has checked against the tool's output schema."""

import asyncio
import json
import sys

from mcp import Client


async def main(mode: str, url: str, tool: str, arguments: str) -> None:
    async with Client(url, mode=mode) as client:
        await client.list_tools()
        print(json.dumps((await client.call_tool(tool, json.loads(arguments))).structured_content))


asyncio.run(main(*sys.argv[1:]))
