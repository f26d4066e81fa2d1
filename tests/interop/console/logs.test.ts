// Logs hides no row, on either store.

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import type { Page } from "playwright-core";
import { call, key, load } from "../cluster/calls.ts";
import { waitFor } from "../support/process.ts";
import { follow, Harness, press, see } from "./harness.ts";

const CONDITION = 'args.name.startsWith("A")';
const tables = (lab: string) => `[upstreams.hasty]
url = "${lab}/mcp"
timeout = "6s"
[grants.a-names]
upstreams = ["shop"]
when = '${CONDITION}'
[grants.other]
upstreams = ["hasty"]
${["steady", "flood", "paged", "struck"].map((name) => key(name, 'grants = ["read"]')).join("")}
${key("picky", 'grants = ["a-names", "other"]')}`;

const shownIds = (page: Page) => page.locator("#rows tr[id]").evaluateAll((rows) => rows.map((row) => row.id));

for (const setup of ["one gateway", "ClickHouse"] as const) {
  describe(`Logs with ${setup}`, () => {
    const rig = new Harness("logs", tables, setup);
    const greet = (key: string) => call(rig.gateway.endpoint, key, "shop__greet");
    const stored = (key: string, count: number) =>
      waitFor("the rows", async () => (await rig.gateway.audit({ key, limit: "1000" })).length === count);
    async function greetMany(key: string, count: number): Promise<void> {
      const goOn = (made: number) => made < count;
      assert.deepEqual(await load(8, goOn, () => greet(key)), { ok: count });
    }

    it("shows a call that times out behind many newer ones", async (t) => {
      const page = await rig.open(t, "/logs?key=steady&live=1");
      await rig.api("POST", "faults", { kind: "timeout", upstream: "hasty", count: 1 });
      const hanging = call(rig.gateway.endpoint, "steady", "hasty__greet");
      await page.locator("#running tr", { hasText: "hasty" }).waitFor();
      await greetMany("steady", 80);
      assert.equal(await hanging, "upstream_timeout");
      await page.locator("#rows tr", { hasText: "upstream_timeout" }).waitFor();
      await waitFor("every row", async () => (await shownIds(page)).length === 81);
    });

    it("draws or counts every row of a flood, and keeps them while paused", async (t) => {
      const page = await rig.open(t, "/logs?key=flood&live=1");
      await greetMany("flood", 300);
      await waitFor("every row", async () => (await shownIds(page)).length === 300);
      const before = await shownIds(page);
      await press(page, "Pause");
      await greetMany("flood", 620);
      await stored("flood", 920);
      assert.deepEqual(await shownIds(page), before);
      await press(page, "Resume");
      await see(page, "120 more ended here");
      assert.equal(new Set(await shownIds(page)).size, 800);
    });

    it("pins its time, and pages both ways", async (t) => {
      await greetMany("paged", 160);
      await stored("paged", 160);
      const page = await rig.open(t, "/logs?key=paged&since=1h");
      await follow(page, "Pin this time");
      await page.waitForURL(/since=\d{4}-.*until=\d{4}-/);
      const [pinned, pages] = [page.url(), [await shownIds(page)]];
      const turn = async (name: string) => {
        await Promise.all([page.waitForEvent("load"), follow(page, name)]);
        return shownIds(page);
      };
      pages.push(await turn("Older"), await turn("Older"), await turn("Older"));
      assert.equal(new Set(pages.flat()).size, 160);
      assert.deepEqual([await turn("Newer"), await turn("Newer"), await turn("Newer")], pages.slice(0, 3).reverse());

      const until = Date.parse(String(new URL(pinned).searchParams.get("until")));
      await waitFor("the pinned time to pass", () => Date.now() > until);
      await greet("paged");
      await stored("paged", 161);
      await page.goto(pinned);
      assert.deepEqual(await shownIds(page), pages[0]);
    });

    it("leads from a fault's hits to its own calls", async (t) => {
      t.after(() => rig.api("DELETE", "faults"));
      for (const upstream of ["shop", "hasty"]) await rig.api("POST", "faults", { kind: "status", upstream });
      for (const source of ["shop", "hasty", "hasty"]) await call(rig.gateway.endpoint, "struck", `${source}__greet`);
      await stored("struck", 3);
      const page = await rig.open(t, "/chaos");
      await follow(page, "2");
      await page.waitForURL(/fault_id=/);
      assert.deepEqual(await page.locator("#rows td:nth-child(4)").allInnerTexts(), ["hasty", "hasty"]);
    });

    it("leads from a denied call to its key and grants, and shows the condition", async (t) => {
      assert.equal(await call(rig.gateway.endpoint, "picky", "shop__greet", "Bo"), "condition_failed");
      await stored("picky", 1);
      const page = await rig.open(t, "/logs?key=picky");
      await page.locator("a.row").click();
      assert.equal(await page.innerText("#access pre"), CONDITION);
      for (const [name, path] of Object.entries({ picky: "keys", "a-names": "grants", other: "grants" })) {
        await follow(page, name);
        await page.waitForURL(`**/${path}/${name}`);
        assert.match(await page.innerText("h1"), new RegExp(name));
        await page.goBack();
      }
      await follow(page, "Try this call");
      await see(page, "picky may not call greet on shop");
    });
  });
}
