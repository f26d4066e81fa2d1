// The console, as people use it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, describe, it, type TestContext } from "node:test";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { type Browser, chromium, type Page } from "playwright-core";
import { newClient } from "../support/client.ts";
import { type Gateway, keyHash, startGateway, toml } from "../support/gateway.ts";
import { Service, setting } from "../support/process.ts";

const VIEWER = "viewer-token-0123456789abcdef0123456789";
const READER = "tw_reader";
const LAB_TOKEN = "lab-demo-token";
const MARKUP = '<img src="/x" onerror="document.title=1"><b id="injected">bold</b>';

/** A stdio server with one tool, whose description is its `DESCRIPTION` variable. */
const ECHO_SERVER = `require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  const result = {
    initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "echo", version: "1" } },
    "tools/list": { tools: [{ name: "echo", description: process.env.DESCRIPTION, inputSchema: { type: "object" } }] },
    ping: {},
  }[method];
  const answer = result ? { result } : { error: { code: -32601, message: "no such method" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
})`;

describe("the console", () => {
  let lab: Service;
  let labOrigin: string;
  let gateway: Gateway;
  let browser: Browser;

  before(async () => {
    lab = new Service(setting("TOOLWEIR"), ["lab", "--listen", "127.0.0.1:0"]);
    labOrigin = await lab.announced(/(http:\/\/127\.0\.0\.1:\d+)\D/);
    gateway = await startGateway(
      "console",
      `viewer_token = ${toml(VIEWER)}
[chaos]
enabled = true
[upstreams.shop]
url = "${labOrigin}/mcp"
[upstreams.marked]
command = ${toml(process.execPath)}
args = ${toml(["-e", ECHO_SERVER])}
env.DESCRIPTION = ${toml(MARKUP)}
[grants.read]
upstreams = ["*"]
[keys.reader]
hash = "${keyHash(READER)}"
grants = ["read"]`,
    );
    browser = await chromium.launch({ executablePath: setting("CHROMIUM") });
  });

  after(async () => {
    await browser?.close();
    await gateway?.stop();
    await lab?.stop();
  });

  /** Opens `path` by way of the sign-in page. The test fails on a script error, a breach of the CSP or an outside request. */
  async function open(t: TestContext, path: string, token = gateway.adminToken): Promise<Page> {
    const page = await browser.newPage({ baseURL: gateway.admin });
    const complaints: string[] = [];
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("console", (line) => /Content.Security.Policy/.test(line.text()) && complaints.push(line.text()));
    page.on("request", (request) => request.url().startsWith(gateway.admin) || complaints.push(request.url()));
    page.on("dialog", (dialog) => dialog.accept());
    t.after(async () => {
      await page.close();
      assert.deepEqual(complaints, []);
    });
    await page.goto(path);
    await page.getByLabel("Admin or viewer token").fill(token);
    await page.keyboard.press("Enter");
    await page.waitForURL(gateway.admin + path);
    return page;
  }

  /** Returns the result, or the error, as JSON. */
  async function call(name: string, args: Record<string, unknown>): Promise<string> {
    const client = newClient("modern");
    const requestInit = { headers: { Authorization: `Bearer ${READER}` } };
    await client.connect(new StreamableHTTPClientTransport(new URL(gateway.endpoint), { requestInit }));
    const outcome = await client.callTool({ name, arguments: args }).catch(({ message, data }) => ({ message, data }));
    await client.close();
    return JSON.stringify(outcome);
  }

  const press = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).click();
  const follow = (page: Page, name: string) => page.getByRole("link", { name, exact: true }).click();
  const see = (page: Page, text: string | RegExp) => page.getByText(text).filter({ visible: true }).first().waitFor();

  it("adds, tests, edits, disables and deletes an HTTP source with a secret", async (t) => {
    const page = await open(t, "/sources");
    await follow(page, "Add a source");
    await page.getByLabel("Name").fill("secure");
    await page.getByLabel("URL", { exact: true }).fill(`${labOrigin}/secure/mcp`);
    await press(page, "Test connection");
    await see(page, "Handshake failed");
    await page.getByLabel("Bearer token").fill(LAB_TOKEN);
    await press(page, "Test connection");
    await see(page, /It works.* lists 7 tools/);
    await press(page, "Save");
    await see(page, "Added upstream secure");
    await see(page, "get_forecast");
    assert.match(await call("secure__greet", { name: "Ada" }), /Hello, Ada/);
    assert.doesNotMatch(readFileSync(gateway.file, "utf8"), new RegExp(LAB_TOKEN));

    await follow(page, "Edit and test");
    await see(page, "configured, as the secret");
    assert.doesNotMatch(await page.content(), new RegExp(LAB_TOKEN));
    await page.getByLabel("Timeout").fill("soon");
    await press(page, "Save");
    await page.getByRole("alert").waitFor();
    await page.getByLabel("Timeout").fill("45s");
    await press(page, "Save");
    await see(page, "Changed upstream secure: timeout.");
    assert.match(await call("secure__greet", { name: "Grace" }), /Hello, Grace/);

    await press(page, "Disable");
    await see(page, "It is disabled");
    await press(page, "Delete");
    await see(page, "Removed upstream secure");
    assert.doesNotMatch(readFileSync(gateway.file, "utf8"), /secure/);
  });

  it("adds a stdio source", async (t) => {
    const page = await open(t, "/new/source");
    await page.getByLabel("Name").fill("child");
    await page.getByRole("radio", { name: "stdio" }).check();
    assert.equal(await page.getByLabel("URL", { exact: true }).isVisible(), false);
    await page.getByRole("textbox", { name: "Command" }).fill(setting("TOOLWEIR"));
    await page.getByLabel("Arguments").fill("lab\n--stdio");
    await page.getByLabel("Environment variable").fill("API_TOKEN");
    await page.getByLabel("Secret value").fill("a secret");
    await press(page, "Test connection");
    await see(page, "It works");
    await press(page, "Save");
    await see(page, "stored secret child-api_token");
    assert.match(await call("child__greet", { name: "Ada" }), /Hello, Ada/);
  });

  it("finds a denied call by the live tail, by keyboard and by its error", async (t) => {
    const page = await open(t, "/logs", VIEWER);
    await follow(page, "Denied");
    await page.getByLabel("Key", { exact: true }).fill("read*");
    await press(page, "Filter");
    await page.waitForURL(/\/logs\?decision=deny&key=read\*$/);
    await follow(page, "Live tail");
    await see(page, "Pause");
    const error = await call("shop__delete_record", { id: "7" });
    await see(page, "delete_record");
    await page.keyboard.press("j");
    await page.keyboard.press("Enter");
    await see(page, "reader called delete_record on shop, and was denied");
    await see(page, "the grant that came closest is read");

    const found = page.url();
    await page.goto("/");
    await page.keyboard.press("/");
    await page.keyboard.insertText(error);
    await page.keyboard.press("Enter");
    await page.waitForURL(found);
  });

  it("injects a fault, counts its hits and clears it", async (t) => {
    const page = await open(t, "/chaos");
    await page.getByLabel("The source seems to").selectOption("latency");
    await page.getByLabel("Delay").fill("5s");
    await page.getByLabel("The source seems to").selectOption("drop");
    await page.getByLabel("Source", { exact: true }).fill("shop");
    await press(page, "Inject fault");
    await see(page, "Chaos is active");
    assert.match(await call("shop__greet", { name: "Ada" }), /upstream_unreachable/);
    await follow(page, "1");
    await follow(page, "Live tail");
    await page.locator("a.row").click();
    await see(page, "Injected fault: drop");
    await follow(page, "Overview");
    await see(page, /^unreachable$/);
    await see(page, /Since .* UTC: an injected fault/);
    await press(page, "Clear all");
    await see(page, "No fault is live");
    assert.equal(await page.getByText("Chaos is active").count(), 0);
    assert.match(await call("shop__greet", { name: "Ada" }), /Hello, Ada/);
  });

  it("shows a viewer no control, and no page is wider than a phone", async (t) => {
    const page = await open(t, "/", VIEWER);
    await page.setViewportSize({ width: 380, height: 700 });
    for (const path of [
      "/",
      "/logs",
      "/sources",
      "/sources/shop",
      "/review",
      "/timeline?key=reader",
      "/keys",
      "/keys/reader",
      "/matrix",
      "/chaos",
    ]) {
      await page.goto(path);
      assert.deepEqual(await page.locator("form[method=post] button").allTextContents(), ["Sign out"], path);
      assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 380, path);
    }
    assert.equal(await page.evaluate("document.cookie"), "");
    assert.equal((await page.goto("/new/source"))?.status(), 403);
    await press(page, "Sign out");
    await page.goto("/logs");
    await see(page, "Sign in to the console");
  });

  it("shows markup in a tool's description as text", async (t) => {
    const page = await open(t, "/sources/marked");
    await page.locator("summary").click();
    assert.equal(await page.locator(".prose").textContent(), MARKUP);
    assert.equal(await page.locator("img, #injected").count(), 0);
    assert.equal(await page.title(), "marked · toolweir");
  });
});
