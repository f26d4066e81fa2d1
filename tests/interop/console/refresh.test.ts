// A page keeps itself current without disturbing its user, and says when it cannot.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import type { Page } from "playwright-core";
import { Harness, see } from "./harness.ts";

const gone = (page: Page, text: string) => page.getByText(text).waitFor({ state: "hidden" });

describe("an open page behind a proxy", () => {
  const rig = new Harness("refresh", undefined, "an HTTPS proxy");
  const addFault = (tool: string) => rig.api<{ id: string }>("POST", "faults", { kind: "status", tool });
  const liveTools = async () => JSON.stringify(await rig.api("GET", "faults")).match(/first|second|third/g);

  it("keeps the focus on the same item, or on none", async (t) => {
    t.after(() => rig.api("DELETE", "faults"));
    const [, , third] = [await addFault("first"), await addFault("second"), await addFault("third")];
    const page = await rig.open(t, "/chaos");
    const row = (tool: string) => page.locator("#faults tr", { hasText: tool });
    const hits = await row("second").getByRole("link").elementHandle();
    await row("second").getByRole("link").focus();
    await page.waitForFunction((link) => !link?.isConnected, hits);
    await page.keyboard.press("Tab");
    await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
    assert.deepEqual((await liveTools())?.sort(), ["first", "third"]);

    await row("third").getByRole("button").focus();
    await rig.api("DELETE", `faults/${third.id}`);
    await row("third").waitFor({ state: "detached" });
    assert.equal(await page.evaluate("document.activeElement.id"), "faults");
  });

  it("shows and drops the chaos banner without a reload, and keeps what is typed", async (t) => {
    const page = await rig.open(t, "/new/key");
    await page.fill("[name=name]", "half-typed");
    await addFault("first");
    await see(page, "Chaos is active");
    await rig.api("DELETE", "faults");
    await gone(page, "Chaos is active");
    assert.equal(await page.inputValue("[name=name]:focus"), "half-typed");
  });

  it("says that it waits for selected text, and catches up afterwards", async (t) => {
    await rig.api("POST", "faults", { kind: "timeout" });
    t.after(() => rig.api("DELETE", "faults"));
    await rig.api("PATCH", "upstreams/shop", { timeout: "20s" });
    const page = await rig.open(t, "/logs?live=1&client=nobody");
    const hanging = rig.call("shop__greet", { name: "Ada" });
    await see(page, "These may not meet all your filters");
    await page.goto(String(await page.locator("#running a.row").getAttribute("href")));
    await see(page, "it is still running");
    await page.locator("#call h1").selectText();
    await hanging;
    await see(page, /out of date.*while you select/);
    await page.evaluate("getSelection().removeAllRanges()");
    await see(page, "upstream_timeout");
    await gone(page, "out of date");
  });

  it("answers an unknown address with a page, and the API with JSON", async (t) => {
    const page = await rig.open(t, "/");
    for (const path of ["/nothing", "/logs/nothing/here", "/sources/nothing"]) {
      assert.equal((await page.goto(path))?.status(), 404);
      await see(page, "Go to the overview");
    }
    assert.equal((await page.goto("/chaos/clear"))?.status(), 405);
    await see(page, "Nothing was changed");
    const headers = { accept: "text/html" };
    assert.match(String((await page.request.get("/api/v1/nothing", { headers })).headers()["content-type"]), /json/);
  });

  it("says that its session has ended", async (t) => {
    const page = await rig.open(t, "/keys");
    await page.context().clearCookies();
    await see(page, /out of date.*signed out/);
  });

  it("says that it is out of date while the gateway is frozen or stopped", async (t) => {
    const [overview, keys] = [await rig.open(t, "/"), await rig.open(t, "/keys")];
    const state = overview.locator("header", { hasText: "Gateway" });
    rig.gateway.signal("SIGSTOP");
    try {
      for (const page of [overview, keys]) await see(page, /out of date since [\d:]+ UTC: the gateway does not answer/);
      assert.match(await state.innerText(), /^Gateway\s+not known$/);
    } finally {
      rig.gateway.signal("SIGCONT");
    }
    for (const page of [overview, keys]) await gone(page, "out of date");
    assert.match(await state.innerText(), /^Gateway\s+ready$/);

    await rig.gateway.stop();
    for (const page of [overview, keys]) await see(page, /out of date.*HTTP 502/);
    assert.match(await state.innerText(), /^Gateway\s+not known$/);
  });
});
