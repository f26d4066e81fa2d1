// The official clients find published servers' tools on /mcp/_search, and call them through the call tools.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, it } from "node:test";
import { promisify } from "node:util";
import { type Client, StreamableHTTPClientTransport, type Transport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { ERAS, type Era, newClient } from "../support/client.ts";
import { type Gateway, startGateway } from "../support/gateway.ts";
import { npmCommand, scratch, setting, waitFor } from "../support/process.ts";
import { stdio, textOf } from "./rig.ts";

const FOLDER = scratch("search-files");
let gateway: Gateway;
let url: string;

const TRANSPORTS: Record<string, () => Transport> = {
  HTTP: () => new StreamableHTTPClientTransport(new URL(url)),
  "the bridge": () => new StdioClientTransport({ command: setting("TOOLWEIR"), args: ["bridge", "--url", url] }),
};

async function connect(era: Era, transport: Transport): Promise<Client> {
  const client = newClient(era, { elicitation: {} });
  await client.connect(transport);
  return client;
}

before(async () => {
  const tables = [
    `[upstreams.demo]\n${stdio(process.execPath, [npmCommand("mcp-server-everything"), "stdio"]).settings}`,
    `[upstreams.files]\n${stdio(process.execPath, [npmCommand("mcp-server-filesystem"), FOLDER]).settings}`,
    '[grants.all]\nupstreams = ["*"]\naccess = "write"',
    '[anonymous]\ngrants = ["all"]',
  ];
  gateway = await startGateway("search", tables.join("\n\n"));
  url = `${gateway.endpoint}/_search`;
  const client = await connect("modern", new StreamableHTTPClientTransport(new URL(url)));
  await waitFor("both lists", async () => {
    return !textOf(await client.callTool({ name: "search_tools", arguments: { query: "" } })).includes("Not searched");
  }).finally(() => client.close());
});
after(() => gateway?.stop());

/** The call of the best tool for `query`, as a model would make it. */
async function callFor(client: Client, query: string, args: Record<string, unknown>) {
  const found = await client.callTool({ name: "search_tools", arguments: { query } });
  const [best] = (found.structuredContent as { tools: { name: string; call_with: string }[] }).tools;
  assert.ok(best, textOf(found));
  return { name: best.call_with, arguments: { name: best.name, arguments: args } };
}

for (const [way, transport] of Object.entries(TRANSPORTS)) {
  for (const era of ERAS) {
    describe(`a ${era} client over ${way}`, () => {
      let client: Client;
      before(async () => {
        client = await connect(era, transport());
        // The client checks results against the output schemas that it has listed.
        assert.equal((await client.listTools()).tools.length, 4);
      });
      after(() => client?.close());

      it("writes a file and reads it", async () => {
        const path = join(FOLDER, `${era} ${way}.txt`);
        const write = await callFor(client, "write a file", { path, content: "Zürich 🦀" });
        assert.match(textOf(await client.callTool({ ...write, name: "call_read_tool" })), /with call_write_tool/);
        await client.callTool(write);
        assert.equal(readFileSync(path, "utf8"), "Zürich 🦀");
        const read = await callFor(client, "read a text file", { path });
        assert.equal(read.name, "call_read_tool");
        assert.deepEqual((await client.callTool(read)).structuredContent, { content: "Zürich 🦀" });
      });

      it("hears of progress", async () => {
        const steps: number[] = [];
        const call = await callFor(client, "long running operation", { duration: 0.6, steps: 3 });
        await client.callTool(call, { onprogress: ({ progress }) => steps.push(progress) });
        assert.deepEqual(steps.slice(0, 2), [1, 2]);
      });

      it("answers a question", async () => {
        client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));
        const call = await callFor(client, "trigger-elicitation-request", {});
        assert.match(textOf(await client.callTool(call)), /Name: Ada/);
      });
    });
  }
}

for (const [line, environment] of Object.entries({ "1": "venv-mcp1", "2": "venv" })) {
  it(`the Python SDK ${line} finds a tool and calls it`, async () => {
    const python = join(setting("TOOLS"), environment, "bin/python");
    const args = [join(import.meta.dirname, "search_and_call.py"), url, "sum of two numbers", '{"a": 2, "b": 3}'];
    const { stdout } = await promisify(execFile)(python, args, { timeout: 120_000 });
    assert.match(stdout, /sum of 2 and 3 is 5/);
  });
}
