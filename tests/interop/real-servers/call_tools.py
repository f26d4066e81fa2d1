"""Calls each named tool in one session of the Python SDK, and prints the result's text or the error, a line each."""

import asyncio
import sys

from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent


async def main(url: str, *tools: str) -> None:
    async with streamable_http_client(url) as streams, ClientSession(streams[0], streams[1]) as session:
        await session.initialize()
        for tool in tools:
            [outcome] = await asyncio.gather(session.call_tool(tool, {}), return_exceptions=True)
            if isinstance(outcome, BaseException):
                print(outcome)
            else:
                print(*(block.text for block in outcome.content if isinstance(block, TextContent)))
        await session.send_ping()


asyncio.run(main(*sys.argv[1:]))
