// What replicas have in common: limits, faults, revocations and sign-ins, also while Valkey fails them.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, it } from "node:test";
import { isDeepStrictEqual } from "node:util";
import { AUDIENCE, browse, startIssuer } from "../oauth/provider.ts";
import { keyHash, startGateway } from "../support/gateway.ts";
import { Postgres } from "../support/postgres.ts";
import { setting, waitFor } from "../support/process.ts";
import { call, GRANTS, key, load } from "./calls.ts";
import { Replica, startLab, startThree, together, Valkey } from "./fleet.ts";

// The key, its limit as a count and seconds, the calls to make, and over how many replicas.
const LIMITS = [
  ["small", 10, 60, 150, 3],
  ["spread", 300, 3600, 500, 3],
  ["pinned", 300, 3600, 500, 1],
  ["refilled", 40, 1, 800, 3],
  ["ample", 100_000, 60, 400, 3],
] as const;

const [valkey, lab] = await Promise.all([new Valkey().start(), startLab()]);
const limited = (name: string, rate: string) => key(name, `grants = ["all"]\nrate_limit = "${rate}"`);
const TABLES = [
  `[chaos]\nenabled = true\n[upstreams.lab]\nurl = "${lab.origin}/mcp"\n${GRANTS}`,
  ...["plain", "leaked", "missed", "late", "full", "frozen"].map((name) => key(name)),
  ...LIMITS.map(([name, count, seconds]) => limited(name, `${count}/${seconds}s`)),
  limited("hung", "5/h"),
  limited("healed", "5/h"),
].join("");
const fleet = await startThree(valkey, TABLES);
const [a, b, c] = fleet;
after(() => Promise.all([...fleet.map((it) => it.end()), valkey.service?.stop(), lab.service.stop()]));

const inTurn = (turn: number, among = 3): string => (fleet[turn % among] as Replica).url;
const onEach = (name: string, tool?: string) => Promise.all(fleet.map((it) => call(it.url, name, tool)));

/** Waits until all these replicas answer so, and returns the milliseconds that it took. */
async function among(replicas: Replica[], outcome: string, name: string, tool?: string): Promise<number> {
  const began = performance.now();
  const outcomes = () => Promise.all(replicas.map((it) => call(it.url, name, tool)));
  await waitFor(`${outcome} everywhere`, async () => (await outcomes()).every((it) => it === outcome));
  return Math.round(performance.now() - began);
}
const everywhere = (outcome: string, name: string, tool?: string) => among(fleet, outcome, name, tool);

/** How often a replica has given Valkey up, which one late answer is enough for. */
const lapses = (): number => fleet.flatMap((it) => it.service?.log.match(/Valkey is out of reach/g) ?? []).length;

async function restartValkey(): Promise<void> {
  await valkey.service?.end("SIGKILL");
  await valkey.start();
}

for (const [name, count, seconds, calls, among] of LIMITS) {
  it(`holds a limit of ${count}/${seconds}s with calls on ${among} of 3 replicas`, async (t) => {
    const [before, began] = [await valkey.orders(), performance.now()];
    const { ok = 0, ...others } = await load(
      6,
      (made) => made < calls,
      (turn) => call(inTurn(turn, among), name),
    );
    const took = (performance.now() - began) / 1000;
    const due = Math.min(calls, Math.floor(count * (1 + took / seconds)));
    const orders = (await valkey.orders()) - before;
    t.diagnostic(`${ok} of ${calls} calls admitted, where ${due} were due, with ${orders} round trips`);
    assert.deepEqual(others, ok < calls ? { rate_limited: calls - ok } : {});
    assert.ok(Math.abs(ok - due) <= due / 10, `${ok} against ${due}`);
    // Where the bucket refills, round trips go with the time that the calls take.
    assert.ok(orders < calls / 5 + (seconds === 1 ? count * took : 0), `${orders} round trips`);
  });
}

it("shares faults, with their count, their end and their expiry", async (t) => {
  const add = async (to: Replica, fault: object) =>
    ((await (await to.api("POST", "faults", fault)).json()) as { id: string }).id;
  const id = await add(a, { kind: "drop" });
  t.diagnostic(`in force everywhere ${await everywhere("upstream_unreachable", "plain")} ms after it was added`);
  await waitFor("the hits of all", async () => (await c.read<{ hits: number }>(`faults/${id}`)).hits >= 3);
  assert.ok((await b.api("DELETE", `faults/${id}`)).ok);
  t.diagnostic(`gone everywhere ${await everywhere("ok", "plain")} ms after it was removed`);

  // A count is exact only while Valkey answers promptly. Nothing else excuses another try.
  for (let tries = 1; ; tries++) {
    const before = lapses();
    await together(fleet);
    await add(b, { kind: "tool_error", count: 25 });
    const tally = await load(
      12,
      (made) => made < 200,
      (turn) => call(inTurn(turn), "plain"),
    );
    for (const replica of fleet) await waitFor("a used-up fault to end", async () => !(await replica.status()).faults);
    if (isDeepStrictEqual(tally, { tool_error: 25, ok: 175 })) break;
    assert.ok(lapses() > before && tries < 5, `try ${tries} gave ${JSON.stringify(tally)}`);
    t.diagnostic(`${JSON.stringify(tally)} while Valkey was late`);
  }

  await add(c, { kind: "hide_tool", tool: "greet" });
  await everywhere("unknown_name", "plain");
  await restartValkey();
  await together(fleet);
  await a.end();
  await a.start();
  assert.equal(await call(a.url, "plain"), "unknown_name");
  await a.api("DELETE", "faults");
  await everywhere("ok", "plain");

  // A stalled machine can miss the whole of a short life, and then gets a longer one.
  for (let seconds = 2, seen = false; !seen; seconds *= 2) {
    assert.ok(seconds <= 32, "no fault with a ttl was in force everywhere");
    await add(a, { kind: "status", ttl: `${seconds}s` });
    const end = performance.now() + seconds * 1000;
    await waitFor("the fault everywhere, or its end", async () => {
      seen = (await onEach("plain")).every((it) => it === "upstream_error");
      return seen || performance.now() > end;
    });
    await everywhere("ok", "plain");
    if (!seen) t.diagnostic(`a fault of ${seconds}s ended before it was seen everywhere`);
  }
});

it("brings back no fault when chaos is turned off and on again, by a reload or by a restart", async () => {
  const text = readFileSync(a.file, "utf8");
  for (const restarts of [false, true]) {
    assert.ok((await b.api("POST", "faults", { kind: "drop", ttl: "1h" })).ok);
    await everywhere("upstream_unreachable", "plain");
    if (restarts) await a.end();
    writeFileSync(a.file, text.replace("enabled = true", "enabled = false"));
    if (restarts) await a.start();
    await everywhere("ok", "plain");
    writeFileSync(a.file, text);
    await waitFor("chaos to be on", async () => (await a.api("POST", "faults", { kind: "drop", key: "nobody" })).ok);
    assert.deepEqual(await onEach("plain"), ["ok", "ok", "ok"]);
    await a.api("DELETE", "faults");
  }
});

it("shares revocations, also with a replica that was down and through an emptied Valkey", async (t) => {
  await a.command("key", "revoke", "leaked");
  t.diagnostic(`refused everywhere ${await everywhere("revoked_key", "leaked")} ms after \`key revoke\``);

  await c.end();
  assert.equal((await b.api("POST", "keys/missed/revoke")).status, 200);
  await valkey.ask("FLUSHALL");
  const ledger = await waitFor("Valkey to be refilled", () => valkey.ask("KEYS", "*:revoked"));
  await waitFor("both revocations", async () => (await valkey.ask("HLEN", ledger)) === "3");
  // What no replica wrote is thrown out unread.
  await valkey.ask("EVAL", "redis.call('HSET', KEYS[1], 'huge', string.rep('x', 2^22))", "1", ledger);
  await valkey.ask("HSET", ledger, "forged", JSON.stringify([...Buffer.from(keyHash("plain").slice(7), "hex")]));
  c.spawn();
  const first = await waitFor("an answer", async () => (await call(c.url, "missed")).match(/^\w+$/)?.[0]);
  assert.equal(first, "revoked_key");
  assert.deepEqual([await valkey.ask("HLEN", ledger), await call(c.url, "plain")], ["3", "ok"]);
  assert.ok(readFileSync(join(c.file, "../.toolweir/revoked.json"), "utf8").includes(keyHash("missed")));
  await together(fleet);
});

it("goes on under local limits while Valkey hangs, and heals when it comes back empty", async (t) => {
  valkey.service?.signal("SIGSTOP");
  const delays: number[] = [];
  for (let turn = 0; turn < 6; turn++) {
    const began = performance.now();
    assert.equal(await call(a.url, "hung"), turn < 5 ? "ok" : "rate_limited");
    delays.push(Math.round(performance.now() - began));
  }
  t.diagnostic(`calls took ${delays.join(", ")} ms`);
  assert.equal(await a.metric("toolweir_cluster_connected"), 0);
  assert.match(await a.command("status"), /warning: Valkey is out of reach/);
  assert.match(await (await a.api("POST", "keys/late/revoke")).text(), /revoked on this replica only/);
  assert.deepEqual(await onEach("late"), ["revoked_key", "ok", "ok"]);

  await restartValkey();
  t.diagnostic(`a revocation spread ${await everywhere("revoked_key", "late")} ms after Valkey was back`);
  await together(fleet);
  const tally = await load(
    3,
    (made) => made < 30,
    (turn) => call(inTurn(turn), "healed"),
  );
  assert.deepEqual(tally, { ok: 5, rate_limited: 25 });
  assert.equal(await call(a.url, "hung"), "rate_limited", "a new bucket is no new allowance");
  for (const replica of fleet) assert.doesNotMatch(replica.service?.log ?? "", /pass(%20| )word/);
});

for (const [name, cause, begin, end] of [
  ["full", /OOM/, "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"],
  // It waits in vain to follow itself.
  ["frozen", /read.?only/i, `REPLICAOF 127.0.0.1 ${valkey.port}`, "REPLICAOF NO ONE"],
] as const) {
  it(`says that Valkey is ${name}, and spreads a revocation once it takes writes again`, async () => {
    await valkey.ask(...begin.split(" "));
    for (const it of fleet) await waitFor("the cause", async () => cause.test((await it.status()).cluster.error ?? ""));
    assert.deepEqual(await onEach("ample"), ["ok", "ok", "ok"]);
    assert.equal((await a.api("POST", `keys/${name}/revoke`)).status, 503);
    await valkey.ask(...end.split(" "));
    await everywhere("revoked_key", name);
    await together(fleet);
  });
}

it("shows skew, and no fleet that has another secret", async (t) => {
  const stranger = await Replica.prepare("stranger", valkey, TABLES);
  stranger.env.CLUSTER_SECRET = "another-0123456789abcdef";
  t.after(() => stranger.end());
  await together([await stranger.start()]);
  assert.deepEqual([await call(stranger.url, "leaked"), await call(stranger.url, "healed")], ["ok", "ok"]);
  assert.equal(await a.metric("toolweir_cluster_config_skew"), 0);

  const text = readFileSync(b.file, "utf8");
  writeFileSync(b.file, text + key("extra"));
  const odd = await Replica.prepare("d", valkey, TABLES);
  odd.env.ADMIN_TOKEN = "other-0123456789abcdef";
  t.after(() => odd.end());
  await odd.start();
  await waitFor("skew", async () => (await a.metric("toolweir_cluster_config_skew")) === 2);
  assert.equal(await a.metric("toolweir_cluster_replicas"), 4);
  assert.match(await a.command("status"), /replicas differ from this one: b \(configuration\), d \(secrets\)/);
  writeFileSync(b.file, text);
  assert.equal(await odd.end("SIGTERM"), 0);
  await waitFor("agreement", async () => (await a.metric("toolweir_cluster_config_skew")) === 0);
});

it("lets no new replica take a write tool for a read tool", async (t) => {
  const tables = `[upstreams.x]\nurl = "${lab.origin}/mcp"\n${GRANTS}${key("reader", 'grants = ["read"]')}`;
  const seen = await Replica.prepare("old", valkey, tables);
  // As if it had known the tool before that gained `readOnlyHint`.
  const catalog = { format: 1, seen_writing: ["greet"], about: null, lists: [null, null, null, null] };
  mkdirSync(join(seen.file, "../.toolweir/catalog"), { recursive: true, mode: 0o700 });
  writeFileSync(join(seen.file, "../.toolweir/catalog/x.json"), JSON.stringify(catalog));
  const fresh = await Replica.prepare("new", valkey, tables);
  t.after(() => Promise.all([seen.end("SIGTERM"), fresh.end("SIGTERM")]));
  assert.equal(await call((await fresh.start()).url, "reader", "x__greet"), "ok");
  await seen.start();
  await waitFor(
    "the tool to count as write",
    async () => (await call(fresh.url, "reader", "x__greet")) === "read_only",
  );
});

it("shares a sign-in, and refreshes it once for all", async (t) => {
  const issuer = await startIssuer();
  const inner = await startGateway(
    "inner",
    `[upstreams.lab]\nurl = "${lab.origin}/mcp"\n${GRANTS}
[oauth]\nissuer = "${issuer.url}"\naudience = "${AUDIENCE}"\nleeway = "5s"\nscopes."mcp:use" = ["all"]`,
  );
  const postgres = await new Postgres().start();
  t.after(() => Promise.all([inner.stop().then(issuer.stop), postgres.remove()]));
  const seen = { refreshes: 0, errors: 0 };
  issuer.provider.on("grant.success", ({ oidc }) => {
    seen.refreshes += Number(oidc.params?.grant_type === "refresh_token");
  });
  issuer.provider.on("grant.error", () => seen.errors++);
  const tables = `[upstreams.inner]\nurl = "${inner.endpoint}"\noauth = {}\n[store]\nurl = "${postgres.url}"\n`;
  // On the shared Valkey, these replicas would join the fleet of the other tests.
  const valkey = await new Valkey().start();
  const fleet = await startThree(valkey, tables + GRANTS + key("plain"));
  const [a, b] = fleet;
  t.after(() => Promise.all([...fleet.map((it) => it.end()), valkey.service?.stop()]));
  const everywhere = (outcome: string, name: string, tool: string) => among(fleet, outcome, name, tool);
  const tool = "inner__lab__greet";
  await everywhere("upstream_unauthorized", "plain", tool);

  const args = ["upstream", "login", "inner", "-c", a.file];
  const login = spawn(setting("TOOLWEIR"), args, { env: a.env, stdio: ["ignore", "pipe", "ignore"] });
  t.after(() => login.kill());
  const exit = once(login, "exit");
  for await (const url of createInterface(login.stdout)) await browse(url, "ann");
  assert.deepEqual(await exit, [0, null]);
  t.diagnostic(`calls worked everywhere ${await everywhere("ok", "plain", tool)} ms after the sign-in`);

  // Tokens last three seconds. The issuer rotates refresh tokens, and revokes the grant if one is used twice.
  const refreshTwiceUnderLoad = async () => {
    const goal = seen.refreshes + 2;
    const tally = await load(
      3,
      () => seen.refreshes < goal && !seen.errors,
      (turn) => call((fleet[turn % 3] as Replica).url, "plain", tool),
    );
    assert.deepEqual(Object.keys(tally), ["ok"]);
  };
  await refreshTwiceUnderLoad();
  await valkey.service?.end("SIGKILL");
  await refreshTwiceUnderLoad();
  await valkey.start();

  // Without the store, no replica spends a refresh token whose successor it could not keep.
  await postgres.stop();
  await everywhere("upstream_unreachable", "plain", tool);
  await postgres.start();
  await everywhere("ok", "plain", tool);
  assert.equal(seen.errors, 0);

  await b.command("upstream", "logout", "inner");
  await everywhere("upstream_unauthorized", "plain", tool);
});
