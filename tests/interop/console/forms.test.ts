// Forms do what they seem to do, once, and say what is wrong at the field.
// SCREENSHOTS=1 leaves pictures of each form with its mistakes in the scratch folder.

import assert from "node:assert/strict";
import { appendFileSync, readFileSync } from "node:fs";
import { type IncomingHttpHeaders, request } from "node:http";
import { join } from "node:path";
import { describe, it } from "node:test";
import type { Page } from "playwright-core";
import { newPage, repeatForms, serve, signIn, startProvider } from "../cluster/browser.ts";
import { keyHash } from "../support/gateway.ts";
import { setting, waitFor } from "../support/process.ts";
import { follow, Harness, press, see } from "./harness.ts";

const key = (name: string, more = "") =>
  `[keys.${name}]\nhash = "${keyHash(`tw_${name}`)}"\ngrants = ["read"]\n${more}\n`;

const field = (page: Page, name: string) => page.locator(`[name="${name}"]`);

async function fill(page: Page, values: Record<string, string>): Promise<void> {
  for (const [name, value] of Object.entries(values)) await field(page, name).fill(value);
}

/** The field is marked, and described by a message that has none of the file's words. */
async function mistakeAt(page: Page, name: string, expected: RegExp): Promise<void> {
  const message = page.locator(`[id="mistake-${name}"]`);
  await message.filter({ hasText: expected }).waitFor();
  assert.equal(await field(page, name).getAttribute("aria-invalid"), "true");
  assert.equal(await field(page, name).getAttribute("aria-describedby"), `mistake-${name}`);
  assert.doesNotMatch(await message.innerText(), /upstream|secret's name| = \[|grants\.|keys\./);
}

async function isInView(page: Page, name: string): Promise<void> {
  await page.locator(`[name="${name}"]:focus`).waitFor();
  await waitFor("the message to be in view", async () => {
    const box = await page.locator(`[id="mistake-${name}"]`).boundingBox();
    return box && box.y > 0 && box.y + box.height < (page.viewportSize()?.height ?? 0);
  });
}

/** Presses a button, and returns the question that it asks. */
async function asked(page: Page, button: string): Promise<string> {
  const [dialog] = await Promise.all([page.waitForEvent("dialog"), press(page, button)]);
  return dialog.message();
}

/** Checks that the page fits a narrow window. */
async function inspect(page: Page, name: string): Promise<void> {
  for (const width of [390, 1280]) {
    await page.setViewportSize({ width, height: 720 });
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width, name);
    for (const colorScheme of process.env.SCREENSHOTS ? (["dark", "light"] as const) : []) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: join(setting("SCRATCH"), `${name}-${width}-${colorScheme}.png`), fullPage: true });
    }
  }
}

describe("the console's forms", () => {
  const harness = new Harness(
    "forms",
    (lab) => `[upstreams.spare]
url = "${lab}/mcp"
[grants.spare-read]
upstreams = ["spare"]
when = 'key != "leaver"'
[keys.holder]
hash = "${keyHash("tw_holder")}"
grants = ["spare-read"]
[grants.ask]
upstreams = ["shop"]
access = "write"
approval = true
[keys.asker]
hash = "${keyHash("tw_asker")}"
grants = ["ask"]
${key("lapsed", 'expires = "2020-01-01"')}${key("leaver")}${key("leaked")}${key("turned")}${key("shared")}
[approvals]
wait = "0s"`,
  );

  async function api(method: string, path: string, body?: unknown): Promise<Record<string, unknown>> {
    const headers = { Authorization: `Bearer ${harness.gateway.adminToken}` };
    const url = `${harness.gateway.admin}/api/v1/${path}`;
    const response = await fetch(url, { method, headers, body: body === undefined ? null : JSON.stringify(body) });
    const text = await response.text();
    assert.ok(response.ok, text);
    return JSON.parse(text || "{}");
  }
  const faults = async () => (await api("GET", "faults")).items as Record<string, unknown>[];
  const works = async (secret: string) =>
    /Hello, Ada/.test(await harness.call("shop__greet", { name: "Ada" }, secret).catch(String));

  it("acts once on a double click, and shows the key", async (t) => {
    const page = await harness.open(t, "/new/key");
    await fill(page, { name: "clicked" });
    await page.check("[name=grants][value=read]");
    await page.getByRole("button", { name: "Create key" }).dblclick();
    assert.ok(await works(await page.innerText("#secret")));

    await page.goto("/chaos");
    await page.getByRole("button", { name: "Inject fault" }).dblclick();
    await see(page, "Added a");
    assert.equal((await faults()).length, 1);
    await api("DELETE", "faults");
  });

  it("acts once on a form that reaches the gateway several times", async (t) => {
    const page = await harness.open(t, "/new/key");
    await repeatForms(page);
    await fill(page, { name: "repeated" });
    await page.check("[name=grants][value=read]");
    await press(page, "Create key");
    await see(page, "acted only the first time");
    const first = await page.innerText("#secret");
    await page.reload();
    assert.equal(await page.locator("#secret").count(), 0);
    await press(page, "Rotate");
    assert.ok((await works(await page.innerText("#secret"))) && (await works(first)));

    for (const expected of [1, 2]) {
      await page.goto("/chaos");
      await press(page, "Inject fault");
      await see(page, "Added a");
      assert.equal((await faults()).length, expected);
    }
    await press(page, "Clear all");
    await see(page, "Removed 2 faults");

    await page.goto("/new/source");
    await fill(page, { name: "repeated", url: `${harness.labOrigin}/mcp` });
    await press(page, "Save");
    await see(page, "Added source repeated");
    await press(page, "Delete");
    await see(page, "Removed source repeated");

    await harness.call("shop__delete_record", { id: "7" }, "tw_asker");
    await page.goto("/approvals");
    await follow(page, "delete_record");
    await press(page, "Reject");
    await see(page, /rejected.*acted only the first time/is);
  });

  it("acts again on a page that Back has brought back", async (t) => {
    await api("POST", "faults", { kind: "corrupt" });
    const page = await harness.open(t, "/keys");
    // Playwright cannot follow a page through the browser's cache for Back, so the page stays and gets that event.
    const body = "new URLSearchParams(new FormData(document.querySelector('#banner form')))";
    await page.evaluate(`fetch("/chaos/clear", { method: "POST", body: ${body} }).then(({ status }) => status)`);
    assert.equal((await faults()).length, 0);
    await api("POST", "faults", { kind: "corrupt" });
    await page.evaluate('dispatchEvent(new PageTransitionEvent("pageshow", { persisted: true }))');
    await press(page, "Clear all");
    await see(page, "Removed 1 fault");
    assert.equal((await faults()).length, 0);
  });

  it("warns of a slip in a fault's list of names", async (t) => {
    t.after(() => api("DELETE", "faults"));
    const page = await harness.open(t, "/chaos");
    for (const [name, typed, meant] of [
      ["upstream", "spare, shpo", "shop"],
      ["key", "holder, raeder", "reader"],
      ["tool", "shop__slow_op, shop__gret", "greet"],
    ] as const) {
      await fill(page, { [name]: typed });
      await press(page, "Inject fault");
      await see(page, `that part of the fault strikes nothing. Did you mean ${meant}?`);
    }
    await fill(page, { upstream: "shop, spare", tool: "greet, slow_op", key: "holder, reader" });
    await press(page, "Inject fault");
    await page.locator(".note.good", { hasText: "{shop,spare}" }).waitFor();
    assert.equal(await page.locator("#faults").getByText("strikes nothing").count(), 0);
  });

  it("says in plain words what is wrong with a condition", async (t) => {
    const page = await harness.open(t, "/new/grant");
    for (const [when, expected] of [
      ["args.path ==", /it ends too soon/],
      ["args.a = 1", /= does not fit at line 1, column 8 of it; compare with ==/],
      ["args.a ? 1", /it ends too soon/],
      ["(args.a == 1", /\) is missing at line 1, column 13/],
      ["args.a == 1 &&\nargs.b == 'é' or true", /or does not fit at line 2, column 15 of it; write \|\|/],
      ["args.a == 'x", /check its quotes/],
      ["args.a == “x”", /use straight quotes/],
    ] as const) {
      await fill(page, { name: "unfinished", upstreams: "shop", when });
      await Promise.all([page.waitForEvent("load"), press(page, "Create grant")]);
      assert.match(await page.innerText("#mistake-when"), expected);
    }
  });

  it("takes several patterns on a line, and warns of one that fits nothing", async (t) => {
    const page = await harness.open(t, "/new/grant");
    await fill(page, {
      name: "listed",
      upstreams: '["shop", "spare"]',
      tools: "get_* {greet,add}",
      except: "db_purge, db_put",
      prompts: "Weekly report; Daily report",
      resources: "docs://a,b, docs://c",
    });
    await press(page, "Create grant");
    await page.locator(".note.warn", { hasText: /Added grant listed.*Except has db_purge/s }).waitFor();
    assert.deepEqual(await api("GET", "grants/listed"), {
      name: "listed",
      upstreams: ["shop", "spare"],
      tools: ["get_*", "{greet,add}"],
      except: ["db_purge", "db_put"],
      prompts: ["Weekly report", "Daily report"],
      resources: ["docs://a,b", "docs://c"],
    });
    assert.equal(await field(page, "except").inputValue(), "db_purge\ndb_put");
    await press(page, "Save");
    await page.locator(".note.warn", { hasText: "Nothing was changed" }).waitFor();
    await press(page, "Delete");
    await see(page, "Removed grant listed");
  });

  it("replaces the credential in the header that a source uses", async (t) => {
    let sent: IncomingHttpHeaders = {};
    const origin = await serve((incoming, outgoing) => {
      const { host: _, authorization: __, ...headers } = incoming.headers;
      if (incoming.headers["mcp-name"] === "greet") sent = incoming.headers;
      const onward = request(harness.labOrigin + incoming.url, { method: incoming.method, headers }, (answer) =>
        answer.pipe(outgoing.writeHead(answer.statusCode ?? 502, answer.headers)),
      );
      incoming.pipe(onward.on("error", () => outgoing.destroy()));
    });
    const headers = { "X-Api-Key": { secret: "keyed-key", value: "old-key" }, "X-Team": "blue" };
    await api("POST", "upstreams", { name: "keyed", url: `${origin}/mcp`, headers });
    const credentials = async () => {
      await waitFor("a call", async () => /Hello/.test(await harness.call("keyed__greet", { name: "Ada" })));
      return [sent["x-api-key"], sent.authorization, sent["x-team"]];
    };

    const page = await harness.open(t, "/sources/keyed/edit");
    await page.getByLabel("Bearer token").fill("new-key");
    await press(page, "Save");
    await see(page, "Changed source keyed");
    assert.deepEqual(await credentials(), ["new-key", undefined, "blue"]);

    await follow(page, "Edit and test");
    await fill(page, { header: "Authorization" });
    await press(page, "Save");
    await mistakeAt(page, "header", /Enter the token to send in Authorization/);
    await fill(page, { token: "newer-key" });
    await press(page, "Save");
    await mistakeAt(page, "header", /old credential in X-Api-Key would still be sent/);
    await inspect(page, "credential");
    await page.check("[name=remove][value=X-Api-Key]");
    await press(page, "Save");
    await see(page, "Changed source keyed");
    assert.deepEqual(await credentials(), [undefined, "Bearer newer-key", "blue"]);
    await api("DELETE", "upstreams/keyed");
  });

  it("aims a fault by the name that agents use, offers names, and warns of a slip", async (t) => {
    const page = await harness.open(t, "/chaos");
    for (const [name, value] of Object.entries({ upstream: "shop", tool: "shop__greet", key: "reader" })) {
      const list = await field(page, name).getAttribute("list");
      assert.equal(await page.locator(`#${list} [value=${value}]`).count(), 1, value);
    }
    await field(page, "kind").selectOption("tool_error");
    await fill(page, { upstream: "spare", tool: "shop__greet", count: "a few", percent: "150" });
    await press(page, "Inject fault");
    await mistakeAt(page, "tool", /a tool of shop, which Source leaves out/);
    await mistakeAt(page, "count", /whole number/);
    await mistakeAt(page, "percent", /from 0 to 100/);
    await inspect(page, "fault");
    await fill(page, { upstream: "", count: "", percent: "" });
    await press(page, "Inject fault");
    await page.locator(".note.good", { hasText: "on the tool greet of shop" }).waitFor();
    assert.match(await harness.call("shop__greet", { name: "Ada" }), /The tool failed/);
    assert.match(await harness.call("spare__greet", { name: "Ada" }), /Hello, Ada/);

    for (const [name, typed, meant] of [
      ["upstream", "shpo", "shop"],
      ["key", "raeder", "reader"],
      ["tool", "gret", "greet"],
    ] as const) {
      await fill(page, { [name]: typed });
      await press(page, "Inject fault");
      await page.locator(".note.warn", { hasText: `strikes nothing. Did you mean ${meant}?` }).waitFor();
    }
    assert.equal(await page.locator("#faults").getByText("strikes nothing").count(), 3);
    await inspect(page, "fault-warning");
    await api("DELETE", "faults");
  });

  it("says beforehand what a rotation will do", async (t) => {
    await api("POST", "keys/leaked/revoke");
    const page = await harness.open(t, "/keys/leaked");
    assert.equal(await field(page, "overlap").count(), 0);
    assert.match(await asked(page, "Rotate"), /stays revoked, so there is no overlap/);
    assert.ok((await works(await page.innerText("#secret"))) && !(await works("tw_leaked")));
    assert.equal(await page.getByText("Old key's end").count(), 0);

    await page.goto("/keys/lapsed");
    await see(page, "The new one needs a new expiry");
    await press(page, "Rotate");
    await mistakeAt(page, "expires", /Expected a duration/);
    await inspect(page, "rotate");
    await fill(page, { expires: "30d" });
    await press(page, "Rotate");
    assert.ok((await works(await page.innerText("#secret"))) && !(await works("tw_lapsed")));

    await page.goto("/keys/turned");
    await api("POST", "keys/turned/rotate");
    await press(page, "Rotate");
    await see(page, "changed after you opened its page, so it was not rotated");
    assert.ok(await works("tw_turned"));
    assert.match(await asked(page, "Rotate"), /works until .* Rotating again ends it at once/);
    await page.locator("#secret").waitFor();
    assert.ok(!(await works("tw_turned")));
  });

  it("refuses at the field what would do nothing useful", async (t) => {
    const before = readFileSync(harness.gateway.file, "utf8");
    const page = await harness.open(t, "/new/source");
    await page.getByRole("radio", { name: "stdio" }).check();
    await fill(page, { name: "child", command: setting("TOOLWEIR"), variable: "API_TOKEN" });
    await press(page, "Save");
    await mistakeAt(page, "value", /Enter a value for API_TOKEN/);
    await isInView(page, "value");
    await fill(page, { command: "toolweir lab --stdio", value: "a secret" });
    await press(page, "Save");
    await mistakeAt(page, "command", /put the rest under Arguments/);
    assert.equal(await field(page, "value").inputValue(), "a secret");

    await page.goto("/new/key");
    await fill(page, { name: "reader", expires: "2021-03-04", rate_limit: "lots" });
    await press(page, "Create key");
    await mistakeAt(page, "name", /Another key has this name/);
    await mistakeAt(page, "expires", /2021-03-04 00:00 UTC has passed/);
    await mistakeAt(page, "rate_limit", /Expected/);
    await inspect(page, "key");
    assert.equal(readFileSync(harness.gateway.file, "utf8"), before);
  });

  it("tells the truth about Clear all while a struck call hangs", async (t) => {
    await api("POST", "faults", { kind: "latency", upstream: "spare", delay: "1h" });
    await api("PATCH", "upstreams/spare", { timeout: "1h" });
    const page = await harness.open(t, "/chaos");
    const giveUp = new AbortController();
    const meta = {
      "io.modelcontextprotocol/protocolVersion": "2026-07-28",
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    const params = { name: "spare__greet", arguments: { name: "Ada" }, _meta: meta };
    const hanging = fetch(harness.gateway.endpoint, {
      method: "POST",
      signal: giveUp.signal,
      headers: {
        Authorization: "Bearer tw_reader",
        Accept: "application/json, text/event-stream",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": params.name,
      },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params }),
    }).then((answer) => answer.text(), String);
    await waitFor("the hit", async () => (await faults())[0]?.hits === 1);
    await press(page, "Clear all");
    await see(page, "1 call that a fault struck is still running");
    assert.equal(await page.getByText("Every failure").count(), 0);
    await inspect(page, "cleared");
    giveUp.abort();
    await hanging;
    await see(page, "Every failure that callers see now is real");
  });

  it("tells the truth about Clear all after the session has ended", async (t) => {
    await api("POST", "faults", { kind: "corrupt" });
    const page = await harness.open(t, "/new/key");
    // A refresh would find out first.
    await page.route("**", (route) => (route.request().resourceType() === "fetch" ? route.abort() : route.fallback()));
    await page.context().clearCookies();
    await press(page, "Clear all");
    await see(page, "No fault was added or removed");
    await fill(page, { token: "wrong" });
    await press(page, "Sign in");
    await mistakeAt(page, "token", /neither the admin nor the viewer token/);
    await inspect(page, "login");
    await fill(page, { token: harness.gateway.adminToken });
    await press(page, "Sign in");
    await see(page, "changed nothing. Chaos is still active, with 1 live fault");
    assert.equal(page.url(), `${harness.gateway.admin}/chaos`);
    await press(page, "Clear all");
    await see(page, "Removed 1 fault");
  });

  it("puts a mistake at its field, in the form's words, and in view", async (t) => {
    const page = await harness.open(t, "/new/source");
    await page.setViewportSize({ width: 390, height: 500 });
    await fill(page, { name: "GitHub Prod", timeout: "soon", token: "a-token" });
    await press(page, "Test connection");
    await mistakeAt(page, "name", /letters, digits.* Try github-prod/);
    await mistakeAt(page, "timeout", /Expected a duration/);
    await mistakeAt(page, "url", /Give the server's URL/);
    await isInView(page, "name");
    await inspect(page, "source");
    await fill(page, { name: "github-prod", timeout: "", url: "example" });
    await press(page, "Save");
    await mistakeAt(page, "url", /starts with http/);

    await page.goto("/new/grant");
    await fill(page, { name: "wrong", when: "args.path ==" });
    await field(page, "approval").selectOption("named");
    await press(page, "Create grant");
    await mistakeAt(page, "upstreams", /Name at least one source/);
    await mistakeAt(page, "when", /\w/);
    await mistakeAt(page, "approvers", /Name at least one group/);
    await inspect(page, "grant");
    await page.setViewportSize({ width: 390, height: 500 });
    await field(page, "approval").selectOption("");
    await fill(page, { upstreams: "shop", when: "", except: "shop__greet", resources: "docs://[" });
    await press(page, "Create grant");
    await mistakeAt(page, "except", /would except nothing/);
    await mistakeAt(page, "resources", /not a valid pattern/);
    await isInView(page, "except");
    await inspect(page, "patterns");
    await fill(page, { except: "Weekly report", resources: "" });
    await press(page, "Create grant");
    await mistakeAt(page, "except", /put each on a line of its own/i);
  });

  it("offers the current version after someone else's edit", async (t) => {
    const page = await harness.open(t, "/keys/shared/edit");
    await api("PATCH", "keys/shared", { actor: "theirs", rate_limit: "5/s" });
    await fill(page, { actor: "mine" });
    await press(page, "Save");
    await mistakeAt(page, "actor", /Someone else set this to theirs/);
    assert.equal(await field(page, "rate_limit").inputValue(), "5/s");
    await inspect(page, "conflict");
    await press(page, "Save");
    await see(page, "Changed key shared: actor.");
    const { actor, rate_limit } = await api("GET", "keys/shared");
    assert.deepEqual([actor, rate_limit], ["mine", "5/s"]);

    const reload = () => page.reload();
    const load = () => follow(page, "load the current version");
    for (const [path, entry, name, value, onward] of [
      ["/keys/shared/edit", "keys/shared", "actor", "later", reload],
      ["/sources/spare/edit", "upstreams/spare", "timeout", "41s", load],
    ] as const) {
      await page.goto(path);
      await api("PATCH", entry, { [name]: value });
      await fill(page, { [name]: "42s" });
      await press(page, "Save");
      await see(page, "Someone else changed this after you opened it");
      await page.waitForLoadState();
      await onward();
      await page.locator(`[name=${name}][value="${value}"]`).waitFor();
      assert.equal(await page.getByRole("alert").count(), 0);
    }
  });

  it("forgets a test when the form changes, and saves during a test", async (t) => {
    let isAsked = false;
    const silent = await serve(() => {
      isAsked = true;
    });
    const page = await harness.open(t, "/new/source");
    await fill(page, { name: "slow", url: `${harness.labOrigin}/mcp` });
    await press(page, "Test connection");
    await see(page, "It works");
    await fill(page, { url: `${silent}/mcp` });
    assert.equal(await page.getByText("It works").count(), 0);
    await press(page, "Test connection");
    await waitFor("the test to begin", () => isAsked);
    await press(page, "Save");
    await see(page, "Added source slow");
    await api("DELETE", "upstreams/slow");
  });

  it("says what refers to a thing that is deleted", async (t) => {
    const page = await harness.open(t, "/grants/spare-read");
    await press(page, "Delete");
    await see(page, "it was not deleted. It is held by the key holder.");
    await inspect(page, "in-use");
    await fill(page, { message: "Still here." });
    await press(page, "Save");
    await see(page, "Changed grant spare-read: message.");

    await api("POST", "keys/leaver/revoke");
    await page.goto("/keys/leaver");
    assert.match(await asked(page, "Delete"), /named in a condition of the grant spare-read/);
    await see(page, "Removed key leaver");
    await page.goto("/sources/spare");
    assert.match(await asked(page, "Delete"), /named by the grant spare-read.*the key holder/s);
    await page.locator(".note.warn", { hasText: /Removed source spare.*spare-read/s }).waitFor();
  });

  it("ends a browser's earlier session too", async (t) => {
    const page = await harness.open(t, "/keys");
    const earlier = await page.context().cookies();
    await page.goto("/login?next=/keys");
    await fill(page, { token: harness.gateway.adminToken });
    await press(page, "Sign in");
    await press(page, "Sign out");
    await see(page, "Sign in to the console");
    await page.context().addCookies(earlier);
    await page.goto("/keys");
    assert.match(page.url(), /\/login\?/);
  });

  it("does the same for a person's own keys and accounts", async (t) => {
    const site = new URL(harness.gateway.endpoint).origin;
    const issuer = await startProvider([`${site}/oauth/callback`]);
    appendFileSync(
      harness.gateway.file,
      `
[upstreams.own]
url = "${harness.labOrigin}/mcp"
headers.X-Token = { secret = "own.{actor}" }
[oauth]
issuer = "${issuer}"
client_id = "toolweir"
client_secret = "provider-secret"
groups = { eng = ["read"] }
`,
    );
    await waitFor("the portal", async () => (await fetch(`${site}/me`, { redirect: "manual" })).status === 303);
    const page = await newPage(harness.browser);
    t.after(() => page.close());
    await page.goto(`${site}/me`);
    await signIn(page, issuer, "bob");
    await repeatForms(page);

    await fill(page, { name: "my script" });
    await press(page, "Create a key");
    await mistakeAt(page, "name", /letters, digits/);
    await isInView(page, "name");
    await inspect(page, "personal-key");
    await fill(page, { name: "script" });
    await press(page, "Create a key");
    assert.ok(await works(await page.innerText("#secret")));

    await page.getByLabel("Your token").fill("short");
    await press(page, "Connect");
    await mistakeAt(page, "token.own.", /8 to 8,192 characters/);
    await inspect(page, "account");
    await page.getByLabel("Your token").fill("long-enough");
    await press(page, "Connect");
    await see(page, "You can close this tab");
    const rows = await waitFor("the row", async () => {
      const rows = await harness.gateway.audit({ method: "person/connect" });
      return rows.length > 0 ? rows : undefined;
    });
    assert.equal(rows.length, 1);
  });
});
