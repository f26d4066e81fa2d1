// What every page must be: accessible, no wider than a phone, and as complete there as on a desk.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { setting } from "../support/process.ts";

const AXE = readFileSync(join(setting("TOOLS"), "console/node_modules/axe-core/axe.min.js"), "utf8");
const SERIOUS_FAULTS = `axe.run({ resultTypes: ["violations"] }).then(({ violations }) => violations
  .filter(({ impact }) => ["serious", "critical"].includes(impact))
  .map(({ id, nodes }) => id + " at " + nodes[0].html.slice(0, 160) + ": " + nodes[0].failureSummary))`;

/** The texts that are in the page, but not on the screen. */
const HIDDEN_TEXTS = `[...document.querySelectorAll("main *")]
  .filter((it) => it.textContent.trim() && !it.checkVisibility()).map((it) => it.textContent.trim())`;
/** The tables that need scrolling sideways. The matrix may: it has a column for each key. */
const WIDE_TABLES = `[...document.querySelectorAll("table:not(.matrix)")]
  .filter((it) => it.scrollWidth > it.parentElement.clientWidth + 1).map((it) => it.rows[0].innerText)`;

/** Returns what is wrong with the page as it stands. With `SCREENSHOTS`, it leaves four pictures of it. */
export async function inspect(page: Page, name: string): Promise<string[]> {
  const faults: string[] = [];
  let hiddenOnADesk: string[] | undefined;
  await page.evaluate(AXE);
  for (const [width, colorScheme] of [
    [1280, "light"],
    [390, "dark"],
  ] as const) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    const hidden = await page.evaluate<string[]>(HIDDEN_TEXTS);
    hiddenOnADesk ??= hidden;
    const isTooWide = (await page.evaluate<number>("document.documentElement.scrollWidth")) > width;
    const found = [
      ...(await page.evaluate<string[]>(SERIOUS_FAULTS)),
      ...(await page.evaluate<string[]>(WIDE_TABLES)).map((table) => `a table is too wide: ${table}`),
      ...hidden.filter((text) => !hiddenOnADesk?.includes(text)).map((text) => `it drops ${text}`),
      ...(isTooWide ? ["the page is too wide"] : []),
    ];
    faults.push(...found.map((fault) => `${name} at ${width} px: ${fault}`));
    for (const colorScheme of process.env.SCREENSHOTS ? (["light", "dark"] as const) : []) {
      await page.emulateMedia({ colorScheme });
      const path = join(setting("SCRATCH"), "pictures", `${name.replace(/\W+/g, "-")}.${width}.${colorScheme}.png`);
      await page.screenshot({ path, fullPage: true });
    }
  }
  return faults;
}
