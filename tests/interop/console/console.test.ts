// The main walk through the console, on each kind of installation.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { describe, it } from "node:test";
import { setting, waitFor } from "../support/process.ts";
import { echoSource, follow, Harness, LAB_TOKEN, press, see, VIEWER } from "./harness.ts";
import { SETUPS, type Setup } from "./setups.ts";

const MARKUP = '<img src="/x" onerror="document.title=1"><b id="injected">bold</b>';

for (const setup of Object.keys(SETUPS) as Setup[]) {
  describe(`the console with ${setup}`, () => {
    const rig = new Harness("console", () => echoSource("marked", MARKUP), setup);
    (setup === "two replicas" ? leaveSourcesToTheFiles : changeSources)(rig);
    lookAround(rig);
  });
}

function leaveSourcesToTheFiles(rig: Harness): void {
  it("lists both replicas, and says where sources are changed", async (t) => {
    const page = await rig.open(t, "/");
    await see(page, "console-b");
    await follow(page, "Sources");
    await see(page, "This is one replica of a cluster");
  });
}

function changeSources(rig: Harness): void {
  it("adds, tests, edits, disables and deletes an HTTP source with a secret", async (t) => {
    const page = await rig.open(t, "/sources");
    await follow(page, "Add a source");
    await page.getByLabel("Name").fill("secure");
    await page.getByLabel("URL", { exact: true }).fill(`${rig.labOrigin}/secure/mcp`);
    await press(page, "Test connection");
    await see(page, "Handshake failed");
    await page.getByLabel("Bearer token").fill(LAB_TOKEN);
    await press(page, "Test connection");
    await see(page, /It works.* lists 7 tools/);
    await press(page, "Save");
    await see(page, "Added source secure");
    await see(page, "get_forecast");
    assert.match(await rig.call("secure__greet", { name: "Ada" }), /Hello, Ada/);
    assert.doesNotMatch(readFileSync(rig.gateway.file, "utf8"), new RegExp(LAB_TOKEN));

    await follow(page, "Edit and test");
    await see(page, "configured, as the secret");
    assert.doesNotMatch(await page.content(), new RegExp(LAB_TOKEN));
    await page.getByLabel("Timeout").fill("soon");
    await press(page, "Save");
    await page.getByRole("alert").waitFor();
    await page.getByLabel("Timeout").fill("45s");
    await press(page, "Save");
    await see(page, "Changed source secure: timeout.");
    assert.match(await rig.call("secure__greet", { name: "Grace" }), /Hello, Grace/);

    await press(page, "Disable");
    await see(page, "It is disabled");
    await press(page, "Delete");
    await see(page, "Removed source secure");
    assert.doesNotMatch(readFileSync(rig.gateway.file, "utf8"), /secure/);
  });

  it("adds a stdio source", async (t) => {
    const page = await rig.open(t, "/new/source");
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
    assert.match(await rig.call("child__greet", { name: "Ada" }), /Hello, Ada/);
  });
}

function lookAround(rig: Harness): void {
  /** Another replica learns of a fault a moment later. */
  const greeting = (wanted: RegExp) =>
    waitFor(String(wanted), async () => wanted.test(await rig.call("shop__greet", { name: "Ada" })));

  it("lists a call while it runs, and shows its row when it ends", async (t) => {
    const page = await rig.open(t, "/logs?tool=slow_op&live=1");
    const ended = rig.call("shop__slow_op", { delay_ms: 8000 });
    const link = await page.locator("#running a.row").getAttribute("href");
    const call = await rig.open(t, String(link));
    await ended;
    await page.locator(`#rows a[href="${link}"]`).waitFor();
    await page.getByText("Still running").waitFor({ state: "detached" });
    await see(call, "it succeeded");
  });

  it("finds a denied call by the live tail, by keyboard and by its error", async (t) => {
    const page = await rig.open(t, "/logs", VIEWER);
    await follow(page, "Denied");
    await page.getByLabel("Key", { exact: true }).fill("read*");
    await press(page, "Filter");
    await page.waitForURL(/\/logs\?decision=deny&key=read\*$/);
    await follow(page, "Live tail");
    await see(page, "Pause");
    const error = await rig.call("shop__delete_record", { id: "7" });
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
    const page = await rig.open(t, "/chaos");
    await page.getByLabel("The source seems to").selectOption("latency");
    await page.getByLabel("Delay").fill("5s");
    await page.getByLabel("The source seems to").selectOption("drop");
    await page.getByLabel("Source", { exact: true }).fill("shop");
    await press(page, "Inject fault");
    await see(page, "Chaos is active");
    await greeting(/upstream_unreachable/);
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
    await greeting(/Hello, Ada/);
  });

  it("shows a viewer no control, and no page is wider than a phone", async (t) => {
    const page = await rig.open(t, "/", VIEWER);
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
    const cookies = (await page.context().cookies()).map(({ httpOnly, secure }) => ({ httpOnly, secure }));
    assert.deepEqual(cookies, [{ httpOnly: true, secure: page.url().startsWith("https:") }]);
    assert.equal((await page.goto("/new/source"))?.status(), 403);
    await press(page, "Sign out");
    await page.goto("/logs");
    await see(page, "Sign in to the console");
  });

  it("shows markup in a tool's description as text", async (t) => {
    const page = await rig.open(t, "/sources/marked");
    await page.locator("summary").click();
    assert.equal(await page.locator(".prose").textContent(), MARKUP);
    assert.equal(await page.locator("img, #injected").count(), 0);
    assert.equal(await page.title(), "marked · toolweir");
  });
}
