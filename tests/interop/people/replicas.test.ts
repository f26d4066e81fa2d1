// Three replicas with Valkey and PostgreSQL. nginx sends each request, from a client or a browser, to the next one.

import assert from "node:assert/strict";
import { after, it } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { load, type Tally } from "../cluster/calls.ts";
import { startLab, startNginx, startThree, together, Valkey } from "../cluster/fleet.ts";
import { startSdkServer } from "../oauth/sdk-server.ts";
import { Postgres } from "../support/postgres.ts";
import { freePort, waitFor } from "../support/process.ts";
import { type Agent, pythonAgent, SIGN_IN_NEEDED, typeScriptAgent } from "./agents.ts";
import { assertNoTokens, filesBeside } from "./leaks.ts";
import { launchChromium, Person } from "./person.ts";
import { startOidcProvider } from "./providers.ts";

const LIFETIME_MS = 6000;
const [TOOL, WORKS, WHOAMI] = ["lab__list_items", /anvil/, "notes__whoami"];

const [front, back] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
const [endpoint, consoleUrl] = [`http://${front}/mcp`, `http://${back}`];
const [browser, lab, notes, valkey, postgres, company] = await Promise.all([
  launchChromium(),
  startLab(),
  startSdkServer(2, ["--lifetime", "4"]),
  new Valkey().start(),
  new Postgres({ isGuarded: true }).start(),
  startOidcProvider([`http://${front}/oauth/callback`, `${consoleUrl}/login/callback`]),
]);
const fleet = await startThree(
  valkey,
  `[store]\nurl = "${postgres.url}"\nca = "${postgres.ca}"
${company.settings}token_lifetime = "${LIFETIME_MS}ms"
[grants.staff]\nupstreams = ["*"]
[upstreams.lab]\nurl = "${lab.origin}/mcp"
[upstreams.notes]\nurl = "${notes.url}"\noauth = { per_caller = true }\n`,
  { mcp: endpoint, admin: consoleUrl },
);
const consoles = fleet.map(({ admin }) => ({ address: new URL(admin).host }));
const balancers = [await startNginx(fleet, "round robin", front), await startNginx(consoles, "round robin", back)];
const at = (user: string) => Person.at(browser, company, user);
const [ann, bo, cy] = [await at("ann"), await at("bo"), await at("cy")];
const [typeScript, python] = [await typeScriptAgent(endpoint, "modern"), pythonAgent(endpoint)];

after(async () => {
  for (const agent of [typeScript, python]) agent.close();
  await Promise.all([browser.close(), company.stop(), ...fleet.map((it) => it.end())]);
  await Promise.all([postgres.remove(), ...[...balancers, lab, notes, valkey].map((it) => it.service?.stop())]);
});

/** What each client is answered while `work` runs. The TypeScript one calls six at a time, so that its refreshes race. */
async function during(tool: string, work: () => Promise<unknown>): Promise<[Tally, Tally]> {
  let isDone = false;
  const calls = (agent: Agent, width: number) =>
    load(
      width,
      () => !isDone,
      () => sleep(100).then(() => agent.call(tool)),
    );
  const tallies = Promise.all([calls(typeScript, 6), calls(python, 1)]);
  await work().finally(() => {
    isDone = true;
  });
  return tallies;
}

const storeIs = (up: number) => async () =>
  (await Promise.all(fleet.map((it) => it.metric("toolweir_store_up")))).every((value) => value === up);

it("two people sign in and connect their accounts, a step on each replica", async () => {
  await ann.connect(await typeScript.call(WHOAMI, ann.signIn));
  await bo.connect(await python.call(WHOAMI, bo.signIn));
  for (const _ of fleet) assert.deepEqual([await typeScript.call(WHOAMI), await python.call(WHOAMI)], ["ann", "bo"]);
});

it("they stay themselves while the replicas restart in turn, and no refresh token is used twice", async (t) => {
  const tallies = await during(WHOAMI, async () => {
    for (const replica of [...fleet, ...fleet]) {
      await sleep(LIFETIME_MS / 2);
      assert.equal(await replica.end("SIGTERM"), 0);
      await replica.start();
      await together(fleet);
    }
  });
  const refreshes = ["ann", "bo"].map((user) => notes.count(`refreshed ${user}`));
  t.diagnostic(`answers: ${JSON.stringify(tallies)}; refreshes at the server: ${refreshes}`);
  assert.deepEqual(tallies.map(Object.keys), [["ann"], ["bo"]]);
  assert.ok(refreshes.every((count) => count >= 3));
  assert.equal(notes.count("refused a refresh token"), 0);
});

for (const [how, takeAway] of Object.entries({
  frozen: () => postgres.freeze(),
  stopped: () => postgres.stop().then(() => () => postgres.start()),
})) {
  it(`their calls and refreshes go on while PostgreSQL is ${how}`, async (t) => {
    const tallies = await during(TOOL, async () => {
      const bringBack = await takeAway();
      try {
        await waitFor("the outage to show", storeIs(0));
        await sleep(2 * LIFETIME_MS);
      } finally {
        await bringBack();
      }
      await waitFor("the store", storeIs(1));
    });
    t.diagnostic(`calls: ${tallies.flatMap(Object.values)}`);
    for (const outcome of tallies.flatMap(Object.keys)) assert.match(outcome, WORKS);
    assert.deepEqual([await typeScript.call(WHOAMI), await python.call(WHOAMI)], ["ann", "bo"]);
    assert.equal(notes.count("refused a refresh token"), 0);
  });
}

it("an administrator signs in to the console, and signs someone out", async () => {
  await ann.open(`${consoleUrl}/people`);
  assert.match(await ann.press("Sign in with your company account"), /Sign in to the console.*ann@example\.com/s);
  await cy.open(`${consoleUrl}/people`);
  await cy.press("Sign in with your company account");
  assert.match(await cy.press("bo@example.com"), /Python client.*notes/s);
  await cy.press("Sign out everywhere");
  await sleep(1000);
  assert.equal(await python.call(TOOL), SIGN_IN_NEEDED);
  assert.equal(await typeScript.call(WHOAMI), "ann");
  await waitFor("the row that names the administrator", async () => {
    const rows = await Promise.all(fleet.map((it) => it.read("audit?kind=admin&actor=cy@example.com")));
    return JSON.stringify(rows).includes("bo@example.com");
  });
});

it("no token is in a page, a row, a log or a dump of the store", async () => {
  const rows = JSON.stringify(await Promise.all(fleet.map((it) => it.read("audit?limit=1000"))));
  const [dump, pages] = [await postgres.dump(), [ann, bo, cy].flatMap((it) => it.seen).join("\n")];
  for (const text of [rows, dump, pages]) assert.match(text, /ann@example\.com/);
  await Promise.all(fleet.map((it) => it.end("SIGTERM")));
  const files = Object.assign({}, ...fleet.map((it) => filesBeside(it.file)));
  assertNoTokens({ rows, dump, pages, ...files }, company.secrets);
});
