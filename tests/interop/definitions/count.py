"""Prints how many definitions the Python client lists at each URL, as JSON. Null stands for a list that it refuses."""

import asyncio
import json
import sys

from mcp import Client, MCPError
from pydantic import ValidationError


async def count(mode: str, url: str) -> int | None:
    async with Client(url, mode=mode) as client:
        try:
            return (
                len((await client.list_tools()).tools)
                + len((await client.list_prompts()).prompts)
                + len((await client.list_resources()).resources)
                + len((await client.list_resource_templates()).resource_templates)
            )
        except (MCPError, ValidationError):
            return None


async def main(mode: str, *urls: str) -> None:
    print(json.dumps([await count(mode, url) for url in urls]))


asyncio.run(main(*sys.argv[1:]))
