// Named administrators in Chromium, with oidc-provider and three replicas that take the requests in turn.
// SCREENSHOTS=1 leaves a picture of each page in the scratch folder.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { after, it } from "node:test";
import { chromium, type Page } from "playwright-core";
import { Postgres } from "../support/postgres.ts";
import { setting, waitFor } from "../support/process.ts";
import { newPage, picture, repeatForms, serve, signIn, startProvider } from "./browser.ts";
import { call, GRANTS, key } from "./calls.ts";
import { Replica, startLab, together, Valkey } from "./fleet.ts";

const fleet: Replica[] = [];
const onEach = (secret: string) => Promise.all(fleet.map((it) => call(it.url, secret)));

/** Sends each request to the next replica. */
function balancer(originOf: (replica: Replica) => string): Promise<string> {
  let turn = 0;
  return serve((incoming, outgoing) => {
    const url = originOf(fleet[turn++ % fleet.length] as Replica) + incoming.url;
    const onward = request(url, { method: incoming.method, headers: incoming.headers, agent: false }, (answer) =>
      answer.pipe(outgoing.writeHead(answer.statusCode ?? 502, answer.headers)),
    );
    incoming.pipe(onward.on("error", () => outgoing.destroy()));
  });
}

const [valkey, postgres, lab] = await Promise.all([new Valkey().start(), new Postgres().start(), startLab()]);
const [site, adminSite] = [await balancer((it) => `http://${it.address}`), await balancer((it) => it.admin)];
const issuer = await startProvider([`${site}/oauth/callback`, `${adminSite}/login/callback`]);

const TABLES = `[store]\nurl = "${postgres.url}"\n[upstreams.lab]\nurl = "${lab.origin}/mcp"\n${GRANTS}${key("filed")}
[oauth]
issuer = "${issuer}"
client_id = "toolweir"
client_secret = "provider-secret"
groups = { eng = ["read"], platform = ["all"] }
admins = ["platform"]\n`;
for (const name of ["a", "b", "c"]) {
  const replica = await Replica.prepare(name, valkey, TABLES);
  const text = readFileSync(replica.file, "utf8")
    .replace("server = {", `server = { public_url = "${site}/mcp",`)
    .replace("admin = {", `admin = { public_url = "${adminSite}",`);
  writeFileSync(replica.file, text);
  fleet.push(await replica.start());
}
await together(fleet);
const browser = await chromium.launch({ executablePath: setting("CHROMIUM") });
after(() =>
  Promise.all([browser.close(), ...fleet.map((it) => it.end()), valkey.service?.stop(), lab.service.stop()]).then(() =>
    postgres.remove(),
  ),
);

async function enterConsole(page: Page, path: string, name: string): Promise<void> {
  await page.goto(adminSite + path);
  await picture(page, "login");
  await page.getByRole("link", { name: "Sign in with your company account" }).click();
  await signIn(page, issuer, name);
}

const ann = await newPage(browser);
ann.on("dialog", (dialog) => dialog.accept());

it("an administrator signs in, makes a key and is shown it once, and stays signed in over restarts", async () => {
  await enterConsole(ann, "/new/key", "ann");
  assert.match(await ann.innerText(".who"), /ANN Example\s+admin/);
  await ann.fill("[name=name]", "bot");
  await ann.check("[name=grants][value=read]");
  for (const replica of fleet) await replica.end("SIGTERM").then(() => replica.start());
  await ann.getByRole("button", { name: "Create key" }).click();
  const secret = await ann.innerText("#secret");
  await picture(ann, "key");
  await waitFor("the key to work", async () => (await onEach(secret)).every((it) => it === "ok"));
  for (const _ of fleet) assert.ok(!(await (await ann.reload())?.text())?.includes(secret));
  const rows = await waitFor("the row", async () => {
    const pages = await Promise.all(fleet.map((it) => it.read<{ items: { actor: string }[] }>("audit?method=keys/*")));
    const actors = pages.flatMap((page) => page.items.map((row) => row.actor));
    return actors.length > 0 && actors;
  });
  assert.deepEqual(rows, ["ann"]);
});

it("a form that reaches every replica acts once", async () => {
  await ann.goto(`${adminSite}/keys/bot`);
  await repeatForms(ann);
  await ann.getByRole("button", { name: "Rotate" }).click();
  await ann.getByText("acted only the first time").waitFor();
  const secret = await ann.innerText("#secret");
  await ann.unroute("**");
  await waitFor("the key to work", async () => (await onEach(secret)).every((it) => it === "ok"));
});

it("someone with no role is told so, and a sign-out ends what they hold on every replica", async (test) => {
  const bob = await newPage(browser);
  await enterConsole(bob, "/", "bob");
  assert.match(await bob.innerText("[role=alert]"), /bob, who is neither an administrator nor a viewer/);
  await picture(bob, "refused");
  await bob.goto(`${site}/me`);
  if (bob.url().startsWith(issuer)) await signIn(bob, issuer, "bob");
  await bob.fill("#keys [name=name]", "nightly");
  await bob.getByRole("button", { name: "Create a key" }).click();
  const secret = await bob.innerText("#secret");
  assert.deepEqual(await onEach(secret), ["ok", "ok", "ok"]);

  for (const path of ["", "keys", "matrix", "people"]) {
    await ann.goto(`${adminSite}/${path}`);
    await picture(ann, path || "overview");
  }
  await ann.getByRole("link", { name: "bob" }).click();
  await ann.getByRole("cell", { name: "nightly", exact: true }).waitFor();
  await picture(ann, "person");
  const began = performance.now();
  await ann.getByRole("button", { name: "Sign out everywhere" }).click();
  await waitFor("the key to end", async () => (await onEach(secret)).every((it) => it === "unknown_key"));
  test.diagnostic(`refused everywhere ${Math.round(performance.now() - began)} ms after the click`);
  assert.match(await ann.innerText("p.note.good"), /Signed bob out/);
});

it("an administrator goes on working while the store is down", async () => {
  await postgres.stop();
  await waitFor(
    "the outage",
    async () => (await ann.goto(adminSite)) && /store is out of reach/.test(await ann.content()),
  );
  for (const _ of fleet) assert.equal((await ann.goto(`${adminSite}/people`))?.status(), 200);
  await ann.getByRole("button", { name: "Sign out", exact: true }).click();
  assert.match(await ann.innerText("[role=alert]"), /This browser is signed out/);
  await ann.goto(adminSite);
  assert.equal(ann.url(), `${adminSite}/login`);
});
