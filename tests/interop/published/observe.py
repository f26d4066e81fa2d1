"""Prints what the official Python client sees of a server. `observe.ts` describes the plan and the output."""

import json
import sys
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import METHOD_NOT_FOUND
from pydantic import BaseModel

Json = dict[str, Any]
# Long enough for a server to start on a busy machine.
PATIENCE = 300


@asynccontextmanager
async def connect(target: Json, probes: bool) -> AsyncIterator[Client]:
    headers = {"Authorization": f"Bearer {target.get('key')}"}
    async with httpx2.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http:
        url = target.get("url")
        server = streamable_http_client(url, http_client=http) if url else StdioServerParameters(**target)
        async with Client(server, read_timeout_seconds=PATIENCE, mode="auto" if probes else "legacy") as client:
            yield client


def as_sent(result: BaseModel) -> Json:
    return result.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def items(listing: Awaitable[BaseModel], member: str) -> list[Json]:
    """A server may offer a capability and lack one of its lists."""
    try:
        return list(as_sent(await listing)[member])
    except MCPError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []


async def observe(plan: Json) -> Json:
    async with connect(plan["target"], plan["probes"]) as client:
        offers = client.server_capabilities
        seen: Json = {
            "instructions": client.instructions,
            "tools": as_sent(await client.list_tools())["tools"],
            "prompts": await items(client.list_prompts(), "prompts") if offers.prompts else [],
            "resources": await items(client.list_resources(), "resources") if offers.resources else [],
            "templates": await items(client.list_resource_templates(), "resourceTemplates") if offers.resources else [],
        }
        results: list[BaseModel] = [await client.call_tool(**call) for call in plan["calls"]]
        results += [await client.get_prompt(**prompt) for prompt in plan["prompts"]]
        results += [await client.read_resource(uri) for uri in plan["reads"]]
        afterwards = as_sent(await client.list_tools(cache_mode="bypass"))["tools"]
        return seen | {"results": [as_sent(result) for result in results], "toolsAfterwards": afterwards}


if __name__ == "__main__":
    json.dump(anyio.run(observe, json.loads(sys.argv[1])), sys.stdout)
