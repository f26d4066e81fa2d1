// Replicas behind nginx: sessions and questions, restarts under load, and the audit log in ClickHouse.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { Agent, createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { after, it, type TestContext } from "node:test";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { ERAS, type Era, newClient } from "../support/client.ts";
import { setting, waitFor } from "../support/process.ts";
import { call, GRANTS, key, load } from "./calls.ts";
import { startLab, startNginx, startThree, Valkey } from "./fleet.ts";

const [valkey, lab, legacyLab] = await Promise.all([new Valkey().start(), startLab(), startLab("--era", "legacy")]);

/** Stands before the lab, and notes each call that reaches it. */
const reached: string[] = [];
const agent = new Agent({ keepAlive: true });
const witness = createServer({ keepAliveTimeout: 600_000 }, async (incoming, outgoing) => {
  const { method, headers } = incoming;
  const body = await text(incoming).catch(() => "");
  reached.push(...(body.match(/load-[\w-]+/) ?? []));
  const onward = request(`${lab.origin}/mcp`, { method, headers, agent }, (answer) => {
    answer.pipe(outgoing.writeHead(answer.statusCode ?? 502, answer.headers));
  });
  onward.on("error", () => outgoing.destroy()).end(body);
}).listen(0, "127.0.0.1");
await once(witness, "listening");

const ASKERS = ["ann", "bob", "cat", "dan"];
const fleet = await startThree(
  valkey,
  `fold_above = "1000000/s"
[audit.clickhouse]\nurl = "${setting("CLICKHOUSE")}"\nuser = "gateway"\npassword = "test"
[upstreams.lab]\nurl = "http://127.0.0.1:${(witness.address() as AddressInfo).port}/mcp"
[upstreams.live]\nurl = "${legacyLab.origin}/mcp-live"
[upstreams.logs]\nurl = "${lab.origin}/mcp-live"
${GRANTS}${ASKERS.map((name) => key(name)).join("")}${key("load", 'grants = ["all"]\nrate_limit = "100000/s"')}`,
);
const [a, b, c] = fleet;
const [shipped, roundRobin] = [await startNginx(fleet, "shipped"), await startNginx(fleet, "round robin")];
after(async () => {
  await Promise.all([shipped, roundRobin].map((it) => it.service.stop()));
  await Promise.all([...fleet.map((it) => it.end()), ...[valkey, lab, legacyLab].map((it) => it.service?.stop())]);
  witness.close().closeAllConnections();
});

async function rows(columns: string, where: string): Promise<string[][]> {
  const body = `SELECT ${columns} FROM toolweir.audit WHERE ${where} FORMAT TSV`;
  const headers = { authorization: `Basic ${btoa("gateway:test")}` };
  const response = await fetch(setting("CLICKHOUSE"), { method: "POST", headers, body });
  const lines = (await response.text()).split("\n").filter((line) => response.ok && line);
  return lines.map((line) => line.split("\t"));
}

/** The official client, which accepts every elicitation. `route` may change each request's URL and headers. */
async function connect(t: TestContext, era: Era, route: (headers: Headers) => string) {
  const client = newClient(era, { elicitation: {} });
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));
  const transport = new StreamableHTTPClientTransport(new URL(a.url), {
    fetch: (_url, init) => {
      const headers = new Headers(init?.headers);
      return fetch(route(headers), { ...init, headers });
    },
  });
  await client.connect(transport);
  t.after(() => client.close());
  return { client, transport };
}

it("serves a legacy session whose requests land on different replicas", async (t) => {
  let url = roundRobin.url;
  const { client, transport } = await connect(t, "legacy", (headers) => {
    headers.set("x-agent-key", "ann");
    return url;
  });
  for (let turn = 0; turn < 9; turn++) {
    assert.ok((await client.listTools()).tools.length > 0);
    assert.match(JSON.stringify(await client.callTool({ name: "lab__greet", arguments: { name: "Ada" } })), /Ada!/);
  }
  const stored = await waitFor("the rows", async () => {
    const found = await rows("node, session, args_digest", "key = 'ann' AND tool = 'greet'");
    return found.length === 9 ? found : undefined;
  });
  assert.deepEqual(
    [0, 1, 2].map((column) => new Set(stored.map((row) => row[column])).size),
    [3, 1, 1],
  );

  const levels: string[] = [];
  client.setNotificationHandler("notifications/message", ({ params }) => void levels.push(params.level));
  url = a.url;
  await client.setLoggingLevel("error");
  url = b.url;
  await waitFor("the log level to hold on another replica", async () => {
    levels.length = 0;
    await client.callTool({ name: "logs__emit_logs" });
    return levels.join() === "error";
  });

  const abort = new AbortController();
  const slow = { name: "lab__slow_op", arguments: { delay_ms: 500_000 } };
  const cancelled = assert.rejects(client.callTool(slow, { signal: abort.signal }));
  await waitFor("the call to run", async () => (await b.metric("toolweir_calls_in_flight")) === 1);
  const headers = { "x-agent-key": "ann", "mcp-session-id": transport.sessionId ?? "" };
  url = c.url;
  abort.abort();
  await cancelled;
  await waitFor("its row", async () => (await rows("id", "tool = 'slow_op' AND outcome = 'cancelled'")).length);

  await transport.terminateSession();
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "ping" });
  await waitFor(
    "the session to end",
    async () => (await fetch(a.url, { method: "POST", headers, body })).status === 404,
  );
});

for (const era of ERAS) {
  it(`completes a ${era} client's elicitations behind the shipped settings`, async (t) => {
    for (const name of ASKERS) {
      let turn = 0;
      const { client } = await connect(t, era, (headers) => {
        if (turn++ % 2) headers.set("x-agent-key", name);
        else headers.set("authorization", `Bearer ${name}`);
        return shipped.url;
      });
      const { structuredContent } = await client.callTool({ name: "live__ask_user" });
      assert.match(JSON.stringify(structuredContent), /accept.*Ada/);
    }
  });
}

it("fails no call in a rolling restart, and stores each row once through a kill and a stopped Valkey", async (t) => {
  const answered = new Set<string>();
  const during = async (what: string, events: (busy: () => Promise<unknown>) => Promise<void>) => {
    let [isOver, made] = [false, 0];
    const one = async () => {
      const id = `load-${randomUUID()}`;
      const outcome = await call(roundRobin.url, "load", "lab__greet", id);
      if (outcome === "ok") answered.add(id);
      made++;
      return outcome;
    };
    const tally = load(12, () => !isOver, one);
    const busy = (goal = made + 150) => waitFor("more calls", () => made >= goal);
    await events(busy).finally(() => {
      isOver = true;
    });
    t.diagnostic(`${what}: ${JSON.stringify(await tally)}`);
    return tally;
  };

  const rolling = await during("rolling restart", async (busy) => {
    for (let round = 0; round < Number(process.env.ROUNDS ?? 1); round++) {
      for (const replica of fleet) {
        await busy();
        assert.equal(await replica.end("SIGTERM"), 0);
        await replica.start();
      }
    }
    await busy();
  });
  assert.deepEqual(Object.keys(rolling), ["ok"], roundRobin.service.log.replaceAll(/.*connect\(\) failed.*\n/g, ""));

  const { ok: _, ...failed } = await during("kill -9", async (busy) => {
    await busy();
    await b.end("SIGKILL");
    await busy();
    await b.start();
    await busy();
  });
  assert.ok(Object.keys(failed).every((outcome) => outcome === "502 Bad Gateway"));

  const alone = await during("Valkey stopped", async (busy) => {
    await valkey.service?.stop();
    for (const it of fleet) await waitFor("the loss to show", async () => !(await it.status()).cluster.connected);
    await busy();
  });
  assert.deepEqual(Object.keys(alone), ["ok"]);

  // An operator deletes a replica's volume on the word of this metric.
  for (const it of fleet)
    await waitFor("the journal", async () => (await it.metric("toolweir_audit_backlog_rows")) === 0);
  const stored = await rows("request_id, id", "key = 'load'");
  const ids = new Set(stored.map(([id = ""]) => id.replaceAll('"', "")));
  assert.deepEqual(
    [...reached, ...answered].filter((id) => !ids.has(id)),
    [],
    "calls that ran have no row",
  );
  assert.ok(answered.size > 1000 && reached.length >= answered.size, "the witness missed calls");
  t.diagnostic(`${reached.length} calls ran, ${answered.size} were answered, and ${stored.length} have a row`);
  assert.equal(new Set(reached).size, reached.length, "a call ran twice");
  assert.equal(new Set(stored.map(([request]) => request)).size, stored.length, "a call has two rows");
  assert.equal(new Set(stored.map(([, id]) => id)).size, stored.length, "two rows have one id");
});
