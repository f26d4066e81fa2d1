// Published descriptions load nearly whole, and the official clients accept their tools.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { globSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { after, before, it } from "node:test";
import { promisify } from "node:util";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { newClient } from "../support/client.ts";
import { type Gateway, startGateway, toml } from "../support/gateway.ts";
import { setting, waitFor } from "../support/process.ts";

const OPERATIONS = {
  "generated/api.github.com.json": 1234,
  "api/stripe.com.json": 452,
  "api/kubernetes.io.json": 845,
  "api/bitbucket.org.json": 305,
  "api/atlassian.com/jira.json": 499,
  "api/microsoft.com/graph.json": 11422,
};
const LEGAL_NAME = /^[A-Za-z0-9_.-]{1,64}$/;

interface Upstream {
  name: string;
  status: string;
  cause: string | null;
  tools: number;
  rejected: string[];
  mended: string[];
}

/** Stands in for every API. No call is made. */
const api = createServer((socket) => socket.end());
before(() => once(api.listen(0, "127.0.0.1"), "listening"));
after(() => api.close());

/** Serves each file as an upstream, and gives `inspect` their status once all have been read. */
async function serving(files: string[], inspect: (gateway: Gateway, upstreams: Upstream[]) => Promise<void>) {
  const url = `http://127.0.0.1:${(api.address() as AddressInfo).port}`;
  const tables = files.map(
    (file, index) => `[upstreams.u${index}]\nopenapi = ${toml(join(setting("DESCRIPTIONS"), file))}\nurl = "${url}"`,
  );
  const access = '[grants.all]\nupstreams = ["*"]\naccess = "write"\n[anonymous]\ngrants = ["all"]';
  const gateway = await startGateway("descriptions", [...tables, access].join("\n"));
  try {
    const upstreams = await waitFor("the lists", async () => {
      const headers = { Authorization: `Bearer ${gateway.adminToken}` };
      const status = await (await fetch(`${gateway.admin}/api/v1/status`, { headers })).json();
      const all = (status as { upstreams: Upstream[] }).upstreams;
      const isRead = (one: Upstream) => one.status === "ready" && one.tools + one.rejected.length > 0;
      return all.every((one) => isRead(one) || one.cause) ? all : null;
    });
    for (const { name, status, cause, mended } of upstreams) {
      assert.deepEqual([status, cause, mended], ["ready", null, []], files[Number(name.slice(1))]);
    }
    await inspect(gateway, upstreams);
  } finally {
    await gateway.stop();
  }
}

async function assertAccepted(url: string, count: number): Promise<void> {
  const modern = newClient("modern");
  await modern.connect(new StreamableHTTPClientTransport(new URL(url)));
  const legacy = new ClientV1({ name: "toolweir-interop", version: "1.0.0" });
  await legacy.connect(new TransportV1(new URL(url)) as Parameters<ClientV1["connect"]>[0]);
  for (const client of [modern, legacy]) {
    const { tools } = await client.listTools().finally(() => client.close());
    assert.equal(tools.length, count);
    for (const { name, inputSchema } of tools) {
      for (const word of [name, ...Object.keys(inputSchema.properties ?? {})]) assert.match(word, LEGAL_NAME);
    }
  }
  const { stdout } = await promisify(execFile)("python3", [join(import.meta.dirname, "judge.py"), url]);
  assert.equal(Number(stdout), count);
}

for (const [file, operations] of Object.entries(OPERATIONS)) {
  it(`serves 99% of ${file}`, (test) =>
    serving([file], async (gateway, [upstream]) => {
      const { tools, rejected } = upstream as Upstream;
      test.diagnostic(`${tools} of ${operations} operations`);
      assert.equal(tools + rejected.length, operations);
      assert.ok(tools >= operations * 0.99, rejected.join("\n"));
      await assertAccepted(`${gateway.endpoint}/u0`, tools);
    }));
}

it("serves the small examples of every version in JSON and YAML, but for 14 with their own servers", (test) => {
  const files = globSync("[23].[01]/{json,yaml}/*.{json,yaml}", { cwd: setting("DESCRIPTIONS") });
  assert.ok(files.length > 100);
  return serving(files, async (gateway, upstreams) => {
    const tools = upstreams.reduce((sum, one) => sum + one.tools, 0);
    const leftOut = upstreams.flatMap((one) => one.rejected).filter((why) => !why.includes("has no operation"));
    test.diagnostic(`${tools} of ${tools + leftOut.length} operations in ${files.length} files`);
    assert.equal(leftOut.length, 14, leftOut.join("\n"));
    for (const why of leftOut) assert.match(why, /another (host|base path)/);
    // `/mcp` adds `list_toolsets`.
    await assertAccepted(gateway.endpoint, tools + 1);
  });
});
