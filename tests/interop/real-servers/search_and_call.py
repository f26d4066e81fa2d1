"""Calls the best tool for a query with the Python SDK, and prints the result's text."""

import asyncio
import json
import sys

from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent


async def main(url: str, query: str, arguments: str) -> None:
    async with streamable_http_client(url) as streams, ClientSession(streams[0], streams[1]) as session:

        async def call(tool: str, given: dict[str, object]) -> str:
            result = await session.call_tool(tool, given)
            return "".join(block.text for block in result.content if isinstance(block, TextContent))

        await session.initialize()
        best = json.loads(await call("search_tools", {"query": query}))["tools"][0]
        print(await call(best["call_with"], {"name": best["name"], "arguments": json.loads(arguments)}))


asyncio.run(main(*sys.argv[1:]))
