// A server whose processes share one file, and read it, change it and write it back with no lock.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { it } from "node:test";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { newClient } from "../support/client.ts";
import { keyHash, startGateway, toml } from "../support/gateway.ts";
import { npmCommand, scratch } from "../support/process.ts";

const CALLERS = Array.from({ length: 50 }, (_, index) => `caller-${index}`);

it("server-memory keeps what 50 callers add at once", async (t) => {
  const file = join(scratch("memory-data"), "memory.jsonl");
  const keys = CALLERS.map((name) => `[keys.${name}]\nhash = "${keyHash(`interop-${name}`)}"\ngrants = ["all"]`);
  const gateway = await startGateway(
    "memory",
    `
[upstreams.memory]
command = ${toml(process.execPath)}
args = ${toml([npmCommand("mcp-server-memory")])}
env.MEMORY_FILE_PATH = ${toml(file)}
start_timeout = "5m"

[grants.all]
upstreams = ["*"]
access = "write"

${keys.join("\n\n")}
`,
  );
  t.after(() => gateway.stop());

  const patient = { timeout: 300_000 };
  const clients = await Promise.all(
    CALLERS.map(async (name) => {
      const client = newClient("modern", {});
      const requestInit = { headers: { Authorization: `Bearer interop-${name}` } };
      await client.connect(new StreamableHTTPClientTransport(new URL(gateway.endpoint), { requestInit }));
      t.after(() => client.close());
      // With every child already running, the writes really do come at once.
      await client.callTool({ name: "memory__read_graph", arguments: {} }, patient);
      return { name, client };
    }),
  );
  await Promise.all(
    clients.map(async ({ name, client }) => {
      const entities = [{ name, entityType: "caller", observations: [] }];
      const result = await client.callTool({ name: "memory__create_entities", arguments: { entities } }, patient);
      assert.ok(!result.isError, JSON.stringify(result));
    }),
  );

  const stored = readFileSync(file, "utf8").trim().split("\n");
  assert.deepEqual(stored.map((line) => JSON.parse(line).name).sort(), CALLERS.toSorted());
});
