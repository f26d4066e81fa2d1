// Version 1.30 of the Python SDK ends its whole session at one HTTP 429, so the gateway sends it none.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { after, before, it } from "node:test";
import { promisify } from "node:util";
import { type Gateway, startGateway } from "../support/gateway.ts";
import { setting, waitFor } from "../support/process.ts";

const RESULTS: Record<string, object> = {
  initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } },
  "tools/list": { tools: ["busy", "calm"].map((name) => ({ name, inputSchema: { type: "object" } })) },
  "tools/call": { content: [{ type: "text", text: "done" }] },
};

/** Answers a call to `busy` with HTTP 429. */
const server = createServer(async (request, response) => {
  if (request.method !== "POST") return response.writeHead(405).end();
  const { id, method, params } = (await json(request)) as { id?: unknown; method: string; params?: { name?: string } };
  if (id === undefined) return response.writeHead(202).end();
  if (params?.name === "busy") return response.writeHead(429, { "Retry-After": "1" }).end();
  const body = JSON.stringify({ jsonrpc: "2.0", id, result: RESULTS[method] ?? {} });
  return response.writeHead(200, { "Content-Type": "application/json" }).end(body);
});

let direct: string;
let gateway: Gateway;
before(async () => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  direct = `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`;
  const tables = [
    `[upstreams.s]\nurl = "${direct}"\nprotocol = "2025-11-25"`,
    '[grants.all]\nupstreams = ["s"]\naccess = "write"',
    '[anonymous]\ngrants = ["all"]\nrate_limit = "2/h"',
  ];
  gateway = await startGateway("rate-limits", tables.join("\n\n"));
});
after(async () => {
  await gateway?.stop();
  server.close();
});

async function callInOneSession(url: string, tools: string[]): Promise<string[]> {
  const python = join(setting("TOOLS"), "venv-mcp1/bin/python");
  const script = join(import.meta.dirname, "call_tools.py");
  const { stdout } = await promisify(execFile)(python, [script, url, ...tools], { timeout: 60_000 });
  return stdout.trimEnd().split("\n");
}

it("loses its session to a server's own 429", async () => {
  await assert.rejects(callInOneSession(direct, ["busy", "calm"]), /429 Too Many Requests/);
});

it("keeps its session through an upstream's 429 and the gateway's, and shows the audit id", async () => {
  const lines = await callInOneSession(gateway.endpoint, ["s__busy", "s__calm", "s__calm"]);
  assert.equal(lines[1], "done");
  for (const [reason, line] of [
    ["upstream_rate_limited", lines[0]],
    ["rate_limited", lines[2]],
  ]) {
    const row = await waitFor(`the row of ${reason}`, async () =>
      (await gateway.audit({ method: "tools/call" })).find((row) => row.reason === reason),
    );
    assert.match(line ?? "", new RegExp(`Retry in \\d+ s.*${row.id}`));
  }
});
