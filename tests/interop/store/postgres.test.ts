// The store on PostgreSQL. The steps `cluster` and `people` take it away from running replicas.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, it } from "node:test";
import { promisify } from "node:util";
import { selfSigned } from "../support/certificate.ts";
import { startGateway, toml } from "../support/gateway.ts";
import { PASSWORD, Postgres } from "../support/postgres.ts";
import { scratch, setting, waitFor } from "../support/process.ts";

const run = promisify(execFile);
const [open, guarded] = await Promise.all([new Postgres().start(), new Postgres({ isGuarded: true }).start()]);
after(() => Promise.all([open.remove(), guarded.remove()]));

const table = (url: string, ca?: string) => `[store]\nurl = ${toml(url)}\n${ca ? `ca = ${toml(ca)}\n` : ""}`;

/** What `toolweir store status` says, after its exit code. */
async function status(url: string, ca?: string): Promise<string> {
  const file = join(scratch("status"), "toolweir.toml");
  writeFileSync(file, table(url, ca));
  const done = await run(setting("TOOLWEIR"), ["store", "status", "-c", file]).catch((failure) => failure);
  const said = `${done.code ?? 0} ${done.stdout}${done.stderr}`;
  for (const secret of [PASSWORD, encodeURIComponent(PASSWORD), "mistyped"]) assert.ok(!said.includes(secret), said);
  return said;
}

it("the store's suite passes", async () => {
  const env = { ...process.env, TOOLWEIR_TEST_STORE_URL: open.url };
  const { stdout } = await run("cargo", ["test", "--workspace", "--test", "store"], { cwd: setting("ROOT"), env });
  const passed = Number(/(\d+) passed/.exec(stdout)?.[1]);
  const schemas = Number(await open.ask("SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'test\\_%'"));
  assert.ok(passed > 0 && schemas >= passed, `${schemas} schemas for ${stdout}`);
});

it("a gateway connects with a password over TLS", async (t) => {
  const gateway = await startGateway("guarded", table(guarded.url, guarded.ca));
  t.after(() => gateway.stop());
  await waitFor("the store", async () =>
    /^toolweir_store_up 1/m.test(await (await fetch(`${gateway.admin}/metrics`)).text()),
  );
  const connections = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'toolweir'";
  assert.equal(await guarded.ask(`SELECT DISTINCT ssl FROM ${connections}`), "t");
  assert.match(await status(`${guarded.url}?sslmode=verify-full`, guarded.ca), /^0 postgresql, 0 records/);
  await gateway.stop();
  assert.doesNotMatch(readFileSync(join(gateway.file, "../gateway.log"), "utf8"), /p(@|%40)ss/);
});

it("a wrong password, authority or name is refused, and TLS is never given up", async () => {
  const [stranger] = await selfSigned(scratch("stranger"));
  const mistyped = guarded.url.replace(encodeURIComponent(PASSWORD), "mistyped");
  assert.match(await status(mistyped, guarded.ca), /^1 .*password authentication failed/s);
  assert.match(await status(guarded.url, stranger), /^1 .*UnknownIssuer.*`store.ca`/s);
  assert.match(await status(`${guarded.url}?sslmode=require`), /^1 .*UnknownIssuer.*`store.ca`/s);
  assert.match(await status(guarded.url.replace("127.0.0.1", "localhost"), guarded.ca), /^1 .*not valid for name/s);
  assert.match(await status(guarded.url), /^1 .*no encryption/s);
  assert.match(await status(open.url, guarded.ca), /^1 .*does not support TLS/s);
});
