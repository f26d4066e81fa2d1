// The cases of tests/servers/definitions.json, as the official clients see them directly and through the gateway.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { after, before, it } from "node:test";
import { isDeepStrictEqual, promisify } from "node:util";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ERAS, newClient, REVISIONS } from "../support/client.ts";
import { type Gateway, startGateway } from "../support/gateway.ts";
import { setting, waitFor } from "../support/process.ts";

const LISTS = ["tools", "prompts", "resources", "resourceTemplates"] as const;

interface Case {
  list: (typeof LISTS)[number];
  given: object;
  served: object | null;
}

const halfCharacter = (description: string) => ({ name: "cut", description, inputSchema: { type: "object" } });
const CASES: Case[] = [
  ...JSON.parse(readFileSync(join(setting("ROOT"), "tests/servers/definitions.json"), "utf8")),
  { list: "tools", given: halfCharacter("\ud83d"), served: halfCharacter("\ufffd") },
];

/** Lists the case with index N at `/N`, and all of them at `/all`. */
const server = createServer(async (request, response) => {
  if (request.method !== "POST") return response.writeHead(405).end();
  const { id, method } = (await json(request)) as { id?: number; method: string };
  if (id === undefined) return response.writeHead(202).end();
  const cases = CASES.filter((_, index) => request.url === "/all" || request.url === `/${index}`);
  const lists = LISTS.map((list) => [list, cases.filter((one) => one.list === list).map((one) => one.given)]);
  const introduction = {
    protocolVersion: REVISIONS.legacy,
    capabilities: { tools: {}, prompts: {}, resources: {} },
    serverInfo: { name: "defects", version: "1" },
  };
  const list = method === "resources/templates/list" ? "resourceTemplates" : method.split("/")[0];
  const result = method === "initialize" ? introduction : Object.fromEntries(lists.filter(([name]) => name === list));
  response.writeHead(200, { "content-type": "application/json" });
  return response.end(JSON.stringify({ jsonrpc: "2.0", id, result }));
});

let origin: string;
let gateway: Gateway;

before(async () => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const access = '[grants.all]\nupstreams = ["*"]\naccess = "write"\n[anonymous]\ngrants = ["all"]';
  gateway = await startGateway("definitions", `\n[upstreams.u]\nurl = "${origin}/all"\n${access}\n`);
});

after(async () => {
  await gateway?.stop();
  server.closeAllConnections();
  server.close();
});

interface Lister {
  listTools(): Promise<{ tools: unknown[] }>;
  listPrompts(): Promise<{ prompts: unknown[] }>;
  listResources(): Promise<{ resources: unknown[] }>;
  listResourceTemplates(): Promise<{ resourceTemplates: unknown[] }>;
  close(): Promise<void>;
}

/** How many definitions a connected client lists, or null if it refuses a list. */
async function count(client: Lister): Promise<number | null> {
  try {
    const { tools } = await client.listTools();
    const { prompts } = await client.listPrompts();
    const { resources } = await client.listResources();
    const { resourceTemplates } = await client.listResourceTemplates();
    return tools.length + prompts.length + resources.length + resourceTemplates.length;
  } catch {
    return null;
  } finally {
    await client.close();
  }
}

async function countInV1(url: string): Promise<number | null> {
  const client = new ClientV1({ name: "toolweir-interop", version: "1.0.0" });
  await client.connect(new TransportV1(new URL(url)) as Parameters<ClientV1["connect"]>[0]);
  return count(client);
}

async function countInPython(mode: string, urls: string[]): Promise<(number | null)[]> {
  const { stdout } = await promisify(execFile)("python3", [join(import.meta.dirname, "count.py"), mode, ...urls]);
  return JSON.parse(stdout);
}

it("changes only definitions that an official client refuses", async () => {
  const urls = CASES.map((_, index) => `${origin}/${index}`);
  const inPython = await countInPython("legacy", urls);
  for (const [index, { given, served }] of CASES.entries()) {
    const isAccepted = inPython[index] === 1 && (await countInV1(`${origin}/${index}`)) === 1;
    assert.equal(isAccepted, isDeepStrictEqual(given, served), JSON.stringify(given));
  }
});

it("serves lists that every official client accepts whole", async () => {
  // `/mcp` adds `list_toolsets`.
  const expected = CASES.filter(({ served }) => served !== null).length + 1;
  await waitFor("the lists", async () => (await countInV1(gateway.endpoint)) !== 1);
  assert.equal(await countInV1(gateway.endpoint), expected);
  for (const era of ERAS) {
    const client = newClient(era);
    await client.connect(new StreamableHTTPClientTransport(new URL(gateway.endpoint)));
    assert.equal(await count(client), expected, era);
    assert.deepEqual(await countInPython(era === "modern" ? REVISIONS.modern : era, [gateway.endpoint]), [expected]);
  }
});
