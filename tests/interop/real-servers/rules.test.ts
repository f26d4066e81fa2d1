// Grants in front of the reference servers, where a call that got through would show on disk.

import assert from "node:assert/strict";
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, it, type TestContext } from "node:test";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { newClient } from "../support/client.ts";
import { type Gateway, keyHash, startGateway, toml } from "../support/gateway.ts";
import { npmCommand, scratch, waitFor } from "../support/process.ts";
import { stdio, textOf } from "./rig.ts";

describe("grants", () => {
  const folder = scratch("served");
  const dev = join(folder, "dev");
  const hr = join(folder, "hr");
  mkdirSync(dev);
  mkdirSync(hr);

  const onFiles = (when: string) => `upstreams = ["files"]\naccess = "write"\nwhen = ${toml(when)}`;
  const inDev = `within(${toml(dev)})`;
  /** Each has a key of the same name. */
  const grants = {
    prefix: onFiles(`args.path.startsWith(${toml(`${dev}/`)})`),
    within: `${onFiles(`args.path.${inDev}`)}\nmessage = "Stay in dev."`,
    mover: onFiles(`tool == "move_file" ? [args.source, args.destination].all(p, p.${inDev}) : args.path.${inDev}`),
    most: 'upstreams = ["everything"]\naccess = "write"\nexcept = ["get_env", "ecko"]',
  };

  let gateway: Gateway;
  const status = async () => {
    const headers = { Authorization: `Bearer ${gateway.adminToken}` };
    const response = await fetch(`${gateway.admin}/api/v1/status`, { headers });
    return (await response.json()) as { upstreams: { tools: number }[]; unmatched: string[] };
  };
  before(async () => {
    const tables = [
      `[upstreams.files]\n${stdio(process.execPath, [npmCommand("mcp-server-filesystem"), folder]).settings}`,
      `[upstreams.everything]\n${stdio(process.execPath, [npmCommand("mcp-server-everything"), "stdio"]).settings}`,
      ...Object.entries(grants).map(
        ([name, grant]) => `[grants.${name}]\n${grant}\n[keys.${name}]\nhash = "${keyHash(name)}"\ngrants = "${name}"`,
      ),
    ];
    gateway = await startGateway("rules", tables.join("\n\n"));
    await waitFor("both lists", async () => (await status()).upstreams.every(({ tools }) => tools > 0));
  });
  after(() => gateway?.stop());

  /** Calls tools with `key`, and gives the text of each result that is no error. */
  async function caller(test: TestContext, key: keyof typeof grants) {
    const client = newClient("legacy", {});
    const requestInit = { headers: { Authorization: `Bearer ${key}` } };
    await client.connect(new StreamableHTTPClientTransport(new URL(gateway.endpoint), { requestInit }));
    test.after(() => client.close());
    return async (name: string, args: Record<string, unknown>) => {
      const result = await client.callTool({ name, arguments: args });
      assert.ok(!result.isError, textOf(result));
      return textOf(result);
    };
  }

  for (const key of ["prefix", "within"] as const) {
    it(`${key}: no write climbs out of the folder`, async (t) => {
      const call = await caller(t, key);
      await call("files__write_file", { path: join(dev, key), content: "yes" });
      assert.ok(readdirSync(dev).includes(key));
      for (const path of [`${dev}/../hr/x`, `${dev}/./a/../../hr/x`, `${dev}/%2e%2e/hr/x`]) {
        await assert.rejects(call("files__write_file", { path, content: "no" }), /has a `\.\.` segment/);
      }
      assert.deepEqual(readdirSync(hr), []);
    });

    it(`${key}: a made-up path does not get move_file through`, async (t) => {
      const call = await caller(t, key);
      const move = { source: join(dev, `${key}-moved`), destination: join(hr, "x") };
      writeFileSync(move.source, "stay");
      for (const args of [move, { ...move, path: move.source }]) {
        await assert.rejects(
          call("files__move_file", args),
          ({ message }: Error) => message.includes("no arguments can") && !message.includes("path"),
        );
      }
      assert.deepEqual(readdirSync(hr), []);
    });
  }

  it("moves a file when the condition names both of its paths", async (t) => {
    const call = await caller(t, "mover");
    const source = join(dev, "before");
    writeFileSync(source, "move");
    await assert.rejects(call("files__move_file", { source, destination: join(hr, "x"), path: source }), { code: 403 });
    await call("files__move_file", { source, destination: join(dev, "after") });
    assert.ok(readdirSync(dev).includes("after"));
    assert.deepEqual(readdirSync(hr), []);
  });

  it("shows the grant's message in the client's error", async (t) => {
    const call = await caller(t, "within");
    await assert.rejects(call("files__list_directory", { path: hr }), /Stay in dev\./);
  });

  it("withholds get-env under the name get_env, and reports a name that fits nothing", async (t) => {
    const call = await caller(t, "most");
    await assert.rejects(call("everything__get-env", {}), /has no grant/);
    assert.match(await call("everything__echo", { message: "hello" }), /hello/);
    assert.deepEqual((await status()).unmatched, [
      "`grants.most.except` has `ecko`, which matches no known tool or prompt; did you mean `echo`?",
    ]);
  });
});
