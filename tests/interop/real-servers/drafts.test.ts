// A checklist that `toolweir check --init` drafts passes against the server that it was drafted from.

import assert from "node:assert/strict";
import { join } from "node:path";
import { it, type TestContext } from "node:test";
import { roundTrip, toolweir } from "../support/draft.ts";
import { keyHash, startGateway, toml } from "../support/gateway.ts";
import { npmCommand, scratch, setting, startNodeServer, waitFor } from "../support/process.ts";

const EVERYTHING = npmCommand("mcp-server-everything");
/** It is listed only to a client that declares sampling. */
const ASKING_TOOL = /trigger-sampling-request\n/;
const KEYS = { WRITER_KEY: "interop-test-key-writer", READER_KEY: "interop-test-key-reader" };
const ACCESS = Object.entries({ write: KEYS.WRITER_KEY, read: KEYS.READER_KEY }).map(
  ([access, key]) => `[grants.${access}]\nupstreams = ["*"]\naccess = "${access}"
[keys.${access}]\nhash = "${keyHash(key)}"\ngrants = ["${access}"]`,
);

const COMMANDS: Record<string, () => [string, ...string[]]> = {
  "server-everything": () => [process.execPath, EVERYTHING, "stdio"],
  "server-filesystem": () => [process.execPath, npmCommand("mcp-server-filesystem"), scratch("files")],
  "server-memory": () => [process.execPath, npmCommand("mcp-server-memory")],
  "mcp-server-time": () => [join(setting("TOOLS"), "venv/bin/mcp-server-time"), "--local-timezone", "UTC"],
};

for (const [name, words] of Object.entries(COMMANDS)) {
  it(`a draft of ${name} passes`, async (test) => {
    const [command, ...args] = words();
    const drafts = await draftAll(test, `command = ${toml(command)}\nargs = ${toml(args)}`, ["--", command, ...args]);
    for (const draft of drafts) assert.equal(ASKING_TOOL.test(draft), name === "server-everything", draft);
  });
}

for (const [mode, path] of Object.entries({ streamableHttp: "/mcp", sse: "/sse" })) {
  it(`a draft of server-everything over ${mode} passes`, async (test) => {
    const { service, origin } = await startNodeServer(EVERYTHING, [mode]);
    test.after(() => service.stop());
    const drafts = await draftAll(test, `url = ${toml(origin + path)}`, ["--url", origin + path]);
    for (const draft of drafts) assert.match(draft, ASKING_TOOL);
  });
}

/** Makes the round trip directly, on `/mcp` and on the upstream's own endpoint, each time with the lock. */
async function draftAll(test: TestContext, settings: string, directly: string[]): Promise<string[]> {
  const tables = ["\n[chaos]\nenabled = true", `[upstreams.real]\n${settings}\nstart_timeout = "2m"`, ...ACCESS];
  const gateway = await startGateway("drafts", tables.join("\n"));
  test.after(() => gateway.stop());
  const global = ["-c", gateway.file];
  const surroundings = { env: { ...KEYS, TOOLWEIR_ADMIN_TOKEN: gateway.adminToken } };
  await toolweir([...global, "manifest", "approve", "--yes"], surroundings);
  await waitFor("the upstream and the lock", async () => {
    const headers = { Authorization: `Bearer ${gateway.adminToken}` };
    const status = await (await fetch(`${gateway.admin}/api/v1/status`, { headers })).text();
    return status.includes('"status":"ready"') && status.includes('"locked":true');
  });

  const keys = Object.keys(KEYS).flatMap((variable) => ["--key-env", variable]);
  const drafts = [await roundTrip(global, directly, surroundings)];
  for (const endpoint of [keys, ["--url", `${gateway.endpoint}/real`, ...keys]]) {
    drafts.push(await roundTrip(global, endpoint, surroundings));
  }
  // An empty checklist would pass too.
  for (const draft of drafts) assert.match(draft, /^ {2}manifest: /m);
  return drafts;
}
