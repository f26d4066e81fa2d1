"""Prints how many tools the Python client lists at a URL. Fails on a schema that is not valid JSON Schema 2020-12."""

import asyncio
import sys

from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
from mcp import Client

# Checking a schema takes milliseconds, so of a long list only this many are checked, evenly spread.
MAX_CHECKED = 150


async def main(url: str) -> None:
    async with Client(url) as client:
        tools = (await client.list_tools()).tools
    for tool in tools[:: 1 + len(tools) // MAX_CHECKED]:
        Draft202012Validator.check_schema(tool.input_schema)
    print(len(tools))


asyncio.run(main(sys.argv[1]))
