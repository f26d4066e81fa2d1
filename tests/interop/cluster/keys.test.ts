// Keys that replicas keep in PostgreSQL.

import assert from "node:assert/strict";
import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { after, it } from "node:test";
import { keyHash } from "../support/gateway.ts";
import { Postgres } from "../support/postgres.ts";
import { waitFor } from "../support/process.ts";
import { call, GRANTS, key } from "./calls.ts";
import { type Replica, startLab, startThree, together, Valkey } from "./fleet.ts";

interface Key {
  name: string;
  key: string;
  status: string;
  kept_in: string;
  actor?: string;
  detail?: string;
}

const [valkey, postgres, lab] = await Promise.all([new Valkey().start(), new Postgres().start(), startLab()]);
const SPARE = `[grants.spare]\nupstreams = ["*"]\n`;
const TABLES = `[store]\nurl = "${postgres.url}"\n[upstreams.lab]\nurl = "${lab.origin}/mcp"\n${GRANTS}${SPARE}`;
const fleet = await startThree(valkey, TABLES + key("filed"));
const [a, b, c] = fleet;
after(() =>
  Promise.all([...fleet.map((it) => it.end()), valkey.service?.stop(), postgres.remove(), lab.service.stop()]),
);

const onEach = (secret: string) => Promise.all(fleet.map((it) => call(it.url, secret)));

/** Waits until every replica answers so, and returns the milliseconds that it took. */
async function everywhere(outcome: string, secret: string): Promise<number> {
  const began = performance.now();
  await waitFor(`${outcome} everywhere`, async () => (await onEach(secret)).every((it) => it === outcome));
  return Math.round(performance.now() - began);
}

async function expect(status: number, replica: Replica, method: string, path: string, body?: object): Promise<Key> {
  const response = await replica.api(method, path, body);
  const text = await response.text();
  assert.equal(response.status, status, text);
  return JSON.parse(text || "{}");
}

const create = (name: string, more: object = {}) => expect(201, a, "POST", "keys", { name, grants: ["all"], ...more });
const problems = async (replica: Replica): Promise<string> =>
  (await replica.read<{ stored_key_problems: string[] }>("status")).stored_key_problems.join("\n");

function editFiles(edit: (text: string) => string, replicas: Replica[] = fleet): void {
  for (const { file } of replicas) {
    writeFileSync(`${file}.new`, edit(readFileSync(file, "utf8")));
    renameSync(`${file}.new`, file);
  }
}

it("a key is made, changed, rotated, revoked and deleted on any replica, and all follow", async (test) => {
  const before = readFileSync(a.file, "utf8");
  const began = performance.now();
  const made = await create("bot", { actor: "team@example.com" });
  await everywhere("ok", made.key);
  test.diagnostic(`from the request until it works everywhere: ${Math.round(performance.now() - began)} ms`);
  assert.equal(made.kept_in, "store");
  const { items } = await b.read<{ items: Key[] }>("keys");
  assert.deepEqual(
    items.map((it) => `${it.name} ${it.kept_in}`),
    ["bot store", "filed file"],
  );

  const stale = (await b.api("GET", "keys/bot")).headers.get("etag") ?? "";
  await expect(200, b, "PATCH", "keys/bot", { grants: null });
  await everywhere("not_granted", made.key);
  const headers = { authorization: `Bearer ${c.env.ADMIN_TOKEN}`, "if-match": stale };
  assert.equal((await fetch(`${c.admin}/api/v1/keys/bot`, { method: "DELETE", headers })).status, 412);
  await expect(200, c, "PATCH", "keys/bot", { grants: ["all"] });

  const second = await expect(200, c, "POST", "keys/bot/rotate", { overlap: "1h" });
  for (const secret of [made.key, second.key]) await everywhere("ok", secret);
  const third = await expect(200, a, "POST", "keys/bot/rotate", { overlap: "0s" });
  await everywhere("ok", third.key);
  for (const secret of [made.key, second.key]) await everywhere("unknown_key", secret);

  assert.equal((await expect(200, b, "POST", "keys/bot/revoke")).status, "revoked");
  test.diagnostic(`refused everywhere ${await everywhere("revoked_key", third.key)} ms after the answer`);
  await expect(204, c, "DELETE", "keys/bot");
  await waitFor("the key to go", async () => (await a.api("GET", "keys/bot")).status === 404);

  assert.equal(readFileSync(a.file, "utf8"), before);
  const rows = await waitFor("the rows", async () => {
    const { items } = await a.read<{ items: { method: string }[] }>("audit?kind=admin&actor=admin");
    return items.length === 2 && items.map((row) => row.method);
  });
  assert.deepEqual(rows, ["keys/rotate", "keys/create"]);
});

it("a stored key has a file key's limit and expiry, and is checked as one", async () => {
  const limited = await create("limited", { rate_limit: "2/h" });
  const outcomes = [];
  for (const replica of fleet) outcomes.push(await call(replica.url, limited.key));
  assert.deepEqual(outcomes, ["ok", "ok", "rate_limited"]);
  await everywhere("expired_key", (await create("old", { expires: "2001-01-01" })).key);
  for (const [status, entry, cause] of [
    [409, { name: "filed" }, /already exists/],
    [409, { name: "old" }, /already exists/],
    [400, { name: "x", grants: ["al"] }, /did you mean `all`/],
    [400, { name: "x", hash: keyHash("filed") }, /also the hash of the key `filed`/],
    [400, { name: "x", colour: "red" }, /is not a setting/],
    [400, { name: "a b\0" }, /letters, digits/],
    [400, { name: "x", actor: "x".repeat(300_000) }, /the store takes no/],
  ] as const) {
    assert.match((await expect(status, b, "POST", "keys", entry)).detail ?? "", cause);
  }
  assert.match(
    (await expect(409, a, "POST", "keys/filed/rotate")).detail ?? "",
    /Only keys that are kept in the store/,
  );
  await expect(404, a, "POST", "keys/nobody/rotate");
  const racers = await Promise.all(fleet.map((it) => it.api("POST", "keys", { name: "raced", grants: ["all"] })));
  assert.deepEqual(racers.map((it) => it.status).sort(), [201, 409, 409]);
});

it("the commands and the console change stored keys too", async () => {
  const secret = (await a.command("key", "create", "typed", "--grant", "read")).trim();
  await everywhere("ok", secret);
  assert.match(await b.command("key", "list"), /WHERE\n(.*\n)*typed +active +read .* store\n/);
  assert.match(await c.command("key", "explain", "typed", "lab__greet"), /^Allowed: typed/);
  assert.match(await c.command("store", "status"), /^postgresql, \d+ records\n$/);
  assert.match(await c.command("status"), /Store +postgresql, \d+ records/);

  const post = (path: string, fields: Record<string, string>, cookie = "") =>
    fetch(b.admin + path, {
      method: "POST",
      body: new URLSearchParams(fields),
      headers: { cookie },
      redirect: "manual",
    });
  const cookie =
    (await post("/login", { token: b.env.ADMIN_TOKEN ?? "" })).headers.get("set-cookie")?.split(";")[0] ?? "";
  const page = async (path: string) => (await fetch(b.admin + path, { headers: { cookie } })).text();
  const list = await page("/keys");
  assert.ok(list.includes("Kept in") && !list.includes("one replica of a cluster"));
  assert.ok(!(await page("/keys/filed")).includes("/rotate"));
  const csrf = /name="csrf" value="(\w+)"/.exec(list)?.[1] ?? "";
  assert.equal((await post("/keys/typed/rotate", { csrf, overlap: "0s" }, cookie)).status, 303);
  const rotated = /id="secret">(\w+)</.exec(await page("/keys/typed"))?.[1] ?? "";
  await everywhere("ok", rotated);

  await b.command("key", "revoke", "typed");
  await everywhere("revoked_key", rotated);
  await c.command("key", "remove", "typed");
  assert.doesNotMatch(await c.command("key", "list"), /typed/);
});

it("where the file and the store clash, the stored key gets less and that is reported", async () => {
  const named = await create("twin");
  await create("copied", { hash: keyHash("original") });
  const granted = await create("granted", { grants: ["spare"] });
  const added = key("twin") + key("original", "");
  editFiles((text) => text.replace(SPARE, "") + added);
  await everywhere("unknown_key", named.key);
  await everywhere("not_granted", "original");
  await everywhere("not_granted", granted.key);
  assert.match(await problems(b), /`copied` is ignored.*\n.*`granted` goes without `spare`.*\n.*`twin` is ignored/);
  assert.equal(await c.metric("toolweir_store_key_problems"), 3);
  assert.match(await a.command("key", "list"), /twin +active .* file\ntwin +ignored .* store\n/);

  await expect(200, a, "POST", "keys/granted/rotate");
  await expect(200, a, "PATCH", "keys/granted", { grants: ["read"] });
  for (const name of ["twin", "copied"]) await expect(204, a, "DELETE", `keys/${name}`);
  await waitFor("the warnings to go", async () => (await problems(c)) === "");
  await everywhere("ok", "twin");
});

it("stored keys work while the store is down, and a replica that starts then turns none away for good", async () => {
  const [kept, leaked] = [await create("kept"), await create("leaked")];
  await postgres.stop();
  await waitFor("the outage to show", async () => (await a.metric("toolweir_store_up")) === 0);
  assert.deepEqual(await onEach(kept.key), ["ok", "ok", "ok"]);
  assert.match(await a.command("status"), /is ready.*warning: the store is out of reach/s);
  await expect(503, a, "POST", "keys", { name: "late" });
  await expect(200, a, "POST", "keys/leaked/revoke");
  await everywhere("revoked_key", leaked.key);

  await c.end();
  c.spawn();
  await waitFor("the file's keys", async () => (await call(c.url, "filed")) === "ok");
  assert.equal(await call(c.url, kept.key), "store_unavailable");
  assert.equal((await fetch(`${c.admin}/readyz`)).status, 503);
  await postgres.start();
  await waitFor("readiness", async () => (await fetch(`${c.admin}/readyz`)).ok);
  assert.deepEqual([await call(c.url, kept.key), await call(c.url, leaked.key)], ["ok", "revoked_key"]);
  await together(fleet);
});

it("a stored key is revoked everywhere while Valkey is down", async () => {
  const { key: secret } = await create("lost");
  await valkey.service?.stop();
  await expect(200, b, "POST", "keys/lost/revoke");
  await everywhere("revoked_key", secret);
  await valkey.start();
  await together(fleet);
});

it("the store's key is changed beside running replicas", async () => {
  const { key: secret } = await create("resealed");
  const withKeys = (keys: string) => (text: string) =>
    text.replace(/(\[store\]\n)(key.*\n(previous.*\n)?)?/, `$1${keys}`);
  const [first, second] = ["first-0123456789abcdef", "second-0123456789abcdef"];
  editFiles(withKeys(`key = "${first}"\n`));
  for (const replica of fleet) await replica.end().then(() => replica.start());
  assert.ok(JSON.parse(await a.command("store", "rekey", "--json")).encrypted > 0);
  assert.equal(JSON.parse(await a.command("store", "rekey", "--json")).encrypted, 0);
  assert.deepEqual(await onEach(secret), ["ok", "ok", "ok"]);

  editFiles(withKeys(`key = "${second}"\n`), [a]);
  await assert.rejects(a.command("store", "status"), { code: 1, stdout: /no configured key opens/ });
  await assert.rejects(a.command("store", "rekey"), { code: 1, stderr: /--discard-unreadable/ });
  await a.end();
  a.spawn();
  await waitFor("the file's keys", async () => (await call(a.url, "filed")) === "ok");
  assert.deepEqual(await onEach(secret), ["store_unavailable", "ok", "ok"]);
  assert.equal((await fetch(`${a.admin}/readyz`)).status, 503);
  assert.ok(JSON.parse(await a.command("store", "rekey", "--discard-unreadable", "--json")).discarded > 0);
  await everywhere("unknown_key", secret);
  assert.equal(await a.command("store", "status"), "postgresql, 0 records\n");
});
