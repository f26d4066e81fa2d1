"""Calls one tool with the official Python client, and prints the revision and the result's text."""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent

PATIENCE = 300


async def main(url: str, key: str, era: str, tool: str, arguments: str) -> None:
    headers = {"Authorization": f"Bearer {key}"}
    async with httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http:
        server = streamable_http_client(url, http_client=http)
        async with Client(
            server, read_timeout_seconds=PATIENCE, mode="legacy" if era == "legacy" else "auto"
        ) as client:
            result = await client.call_tool(tool, json.loads(arguments))
            print(client.protocol_version, *(it.text for it in result.content if isinstance(it, TextContent)))


asyncio.run(main(*sys.argv[1:]))
