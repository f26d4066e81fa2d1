"""The Python SDK's client, which knows only a URL. It calls the tool that each line of stdin names.

It prints a line of JSON for each outcome, `text`, and before it one for any page that its user must `open`.
"""

import asyncio
import json
import sys

from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.types import TextContent


async def open_url(url: str) -> None:
    print(json.dumps({"open": url}), flush=True)


def describe(error: BaseException) -> str:
    return " ".join(map(describe, error.exceptions)) if isinstance(error, BaseExceptionGroup) else str(error)


async def call(url: str, auth: BrowserAuth, tool: str) -> str:
    async with Client(url, auth=auth) as client:
        result = await client.call_tool(tool, {})
        return " ".join(block.text for block in result.content if isinstance(block, TextContent))


async def main(url: str) -> None:
    auth = BrowserAuth("Python client", open_url=open_url)
    while tool := (await asyncio.to_thread(sys.stdin.readline)).strip():
        [outcome] = await asyncio.gather(call(url, auth, tool), return_exceptions=True)
        print(json.dumps({"text": outcome if isinstance(outcome, str) else describe(outcome)}), flush=True)


asyncio.run(main(sys.argv[1]))
