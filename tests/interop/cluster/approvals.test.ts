// Approvals over two replicas with PostgreSQL. People decide on `a`, in Chromium.
// SCREENSHOTS=1 leaves a picture of each page in the scratch folder.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { after, it, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { chromium } from "playwright-core";
import { ERAS, type Era, newClient, REVISIONS } from "../support/client.ts";
import { Postgres } from "../support/postgres.ts";
import { setting, waitFor } from "../support/process.ts";
import { newPage, picture, serve, signIn, startProvider } from "./browser.ts";
import { call, GRANTS, key, load } from "./calls.ts";
import { Replica, run, startLab, together, Valkey } from "./fleet.ts";

/** The `name` of each call that has reached the upstream `till`. */
const ran: string[] = [];
let onRun = (): unknown => undefined;
const till = await serve(async (incoming, outgoing) => {
  const { id, method, params } = JSON.parse((await text(incoming)) || "{}");
  if (method === "tools/call") {
    ran.push(params.arguments.name);
    await onRun();
  }
  const result = {
    initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "t", version: "1" } },
    "tools/list": { tools: [{ name: "refund", inputSchema: { type: "object" } }] },
    "tools/call": { content: [] },
  }[method as string];
  if (id === undefined) outgoing.writeHead(incoming.method === "POST" ? 202 : 405).end();
  else
    outgoing
      .setHeader("content-type", "application/json")
      .end(JSON.stringify({ jsonrpc: "2.0", id, result: result ?? {} }));
});

const [valkey, postgres, lab] = await Promise.all([new Valkey().start(), new Postgres().start(), startLab()]);
const a = await Replica.prepare("a", valkey, "");
const site = `http://${a.address}`;
const issuer = await startProvider([`${site}/oauth/callback`, `${a.admin}/login/callback`]);
const TABLES = `[store]\nurl = "${postgres.url}"
[upstreams.lab]\nurl = "${lab.origin}/mcp"
[upstreams.till]\nurl = "${till}/mcp"\nprotocol = "2025-11-25"
${GRANTS}
[grants.ask]\nupstreams = ["*"]\naccess = "write"\napproval = true
[grants.finance]\nupstreams = ["lab"]\naccess = "write"\napproval = { by = ["finance"] }
${key("bot", 'grants = ["read", "ask"]\nactor = "bob"')}${key("clerk", 'grants = ["read", "finance"]\nactor = "bob"')}
[oauth]
issuer = "${issuer}"
client_id = "toolweir"
client_secret = "provider-secret"
groups = { eng = ["read"], platform = ["all"] }
admins = ["platform"]\n`;
const b = await Replica.prepare("b", valkey, "");
for (const replica of [a, b]) {
  const own = readFileSync(replica.file, "utf8").replace("server = {", `server = { public_url = "${a.url}",`);
  writeFileSync(replica.file, own + TABLES);
  await replica.start();
}
await together([a, b]);
const browser = await chromium.launch({ executablePath: setting("CHROMIUM") });
after(() =>
  Promise.all([browser.close(), a.end(), b.end(), valkey.service?.stop(), lab.service.stop()]).then(() =>
    postgres.remove(),
  ),
);

type Pending = { id: string; url: string; last_used: string | null; arguments: Record<string, string> };
const pending = async () => (await a.read<{ items: Pending[] }>("approvals")).items;
const requestFor = (value: string) =>
  waitFor("the request", async () => (await pending()).find((it) => Object.values(it.arguments).includes(value)));

async function connect(t: TestContext, era: Era, secret: string) {
  const client = newClient(era);
  const requestInit = { headers: { authorization: `Bearer ${secret}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(b.url), { requestInit }));
  t.after(() => client.close());
  return client;
}

const [ann, fay] = [await newPage(browser), await newPage(browser)];

it("the TypeScript client of each era gets its result after an approval in the console", async (t) => {
  await ann.goto(`${a.admin}/approvals`);
  await ann.getByRole("link", { name: "Sign in with your company account" }).click();
  await signIn(ann, issuer, "ann");
  for (const era of ERAS) {
    const client = await connect(t, era, "bot");
    await client.callTool({ name: "lab__greet", arguments: { name: "Ada" } });
    const told: unknown[] = [];
    const result = client.callTool(
      { name: "lab__delete_record", arguments: { id: `<b>${era}</b>\u202e` } },
      { onprogress: ({ message }) => told.push(message), resetTimeoutOnProgress: true },
    );
    // The inbox shows it without a reload.
    const link = ann.locator("tr", { hasText: "pending" }).getByRole("link", { name: "delete_record" });
    await link.waitFor();
    await picture(ann, "inbox");
    await link.click();
    assert.equal(await ann.innerText("#arguments"), `{\n  "id": "<b>${era}</b>\\u202e"\n}`);
    await picture(ann, "approval");
    await ann.getByRole("button", { name: "Approve this call" }).click();
    assert.match(JSON.stringify((await result).content), new RegExp(`<b>${era}</b>`));
    assert.match(String(told[0]), new RegExp(`${site}/me/approvals/\\w+$`));
  }
});

it("the Python client of each era gets its result after an approval on /me, and a rejection has its reason", async (t) => {
  await fay.goto(`${site}/me`);
  await signIn(fay, issuer, "fay");
  for (const era of ERAS) {
    const script = join(import.meta.dirname, "call_tool.py");
    const printed = run("python", [script, b.url, "clerk", era, "lab__delete_record", JSON.stringify({ id: era })]);
    await Promise.race([requestFor(era), printed]);
    await fay.goto(`${site}/me`);
    await picture(fay, "me");
    await fay.getByRole("link", { name: "delete_record" }).click();
    await picture(fay, "me-approval");
    await fay.getByRole("button", { name: "Approve this call" }).click();
    assert.match((await printed).stdout, new RegExp(`^${REVISIONS[era]} .*${era}`));

    const client = await connect(t, era, "clerk");
    const call = client.callTool({ name: "lab__delete_record", arguments: { id: `kept-${era}` } });
    const refused = assert.rejects(call, /The approver says: We still need it\./);
    await fay.goto((await requestFor(`kept-${era}`)).url);
    await fay.fill("[name=reason]", "We still need it.");
    await fay.getByRole("button", { name: "Reject" }).click();
    await refused;
  }
});

const approve = async (name: string) =>
  assert.ok((await a.api("POST", `approvals/${(await requestFor(name)).id}/approve`, {})).ok);
const refund = (replica: Replica, name: string, wait?: number) =>
  call(replica.url, "bot", "till__refund", name, wait === undefined ? {} : { prefer: `wait=${wait}` });
const timesRun = (name: string) => ran.filter((it) => it === name).length;
/** 100 at once, half on each replica. */
const repeats = (name: string, wait?: number) =>
  load(
    100,
    (made) => made < 100,
    (turn) => refund(turn % 2 ? a : b, name, wait),
  );

it("of 100 repeats that wait on two replicas, one runs", async () => {
  const outcomes = repeats("waiting");
  const held = async () => (await a.metric("toolweir_calls_held")) + (await b.metric("toolweir_calls_held"));
  await waitFor("all to be held", async () => (await held()) === 100);
  assert.equal((await pending()).length, 1);
  await approve("waiting");
  const { ok, ...others } = await outcomes;
  assert.deepEqual([ok, timesRun("waiting"), others], [1, 1, { approval_used: 99 }]);
});

it("of 100 repeats of an approved call, exactly one runs though a replica is killed", async (test) => {
  for (const victim of [a, b]) {
    const name = `killed-${victim.name}`;
    assert.equal(await refund(victim, name, 0), "approval_pending");
    await approve(name);
    // The upstream has the call, and nobody has its answer yet.
    let killed: Promise<unknown> | undefined;
    onRun = () => {
      killed ??= victim.end("SIGKILL");
      return killed;
    };
    const first = await repeats(name, 0);
    assert.ok(killed, JSON.stringify(first));
    await killed;
    await victim.start();
    assert.deepEqual(await repeats(name, 0), { approval_pending: 100 });
    assert.equal(timesRun(name), 1);
    test.diagnostic(JSON.stringify(first));
  }
  onRun = () => undefined;
});

it("a kill at any moment never has it run twice", async (test) => {
  for (const delay of [0, 10, 30, 100]) {
    const name = `after-${delay}`;
    assert.equal(await refund(b, name, 0), "approval_pending");
    await approve(name);
    await Promise.all([repeats(name, 0), sleep(delay).then(() => b.end("SIGKILL"))]);
    await b.start();
    assert.deepEqual(await repeats(name, 0), { approval_pending: 100 });
    // A replica that dies between using the approval and sending the call has lost it.
    assert.ok(timesRun(name) <= 1 && (await requestFor(name)).last_used);
    test.diagnostic(`killed after ${delay} ms: ran ${timesRun(name)} times`);
  }
});

it("the database holds no argument, and while it is down only calls that need an approval fail", async () => {
  assert.equal(await refund(b, "marker-account", 0), "approval_pending");
  assert.doesNotMatch(await postgres.dump(), /marker-account/);
  await approve("marker-account");
  await postgres.stop();
  assert.deepEqual([await refund(b, "marker-account"), await call(b.url, "bot")], ["store_unavailable", "ok"]);
  await postgres.start();
  await waitFor("the approval to be used", async () => (await refund(b, "marker-account")) === "ok");
  assert.equal(timesRun("marker-account"), 1);
});
