// Keeps the parts of a page that are marked `data-live` current. That says how many milliseconds one may age, and
// `data-from` where it comes from, if not from the page's own address.

import { all } from "./dom.js";
import { replace } from "./replace.js";
import { report } from "./stale.js";
import { addRows } from "./tail.js";

/** After this long without an answer the page says so, and after the second it asks again. */
const [OVERDUE_MS, TIMEOUT_MS] = [4000, 30_000];
/** A part waits for its user, and says so only after longer than it takes to copy something. */
const [WAITING, GRACE_MS] = ["it waits while you select or type text in it", 10_000];

/** A click needs its element to last from press to release. */
let isPressed = false;
for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(type, () => {
    isPressed = type === "pointerdown";
  });
}

/** @param {HTMLElement} part */
const isPaused = (part) => "paused" in part.dataset;

/**
 * Asks for a part again, and takes it over.
 * @param {HTMLElement} part
 * @returns {Promise<string | undefined>} Why that failed.
 */
async function refresh(part) {
  const response = await fetch(part.dataset.from ?? location.href, {
    headers: { "X-Refresh": "1" },
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  // Going to the sign-in page unasked would lose what has been typed into a form.
  if (response.type === "opaqueredirect") return "you are signed out. Reload the page to sign in";
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById(part.id);
  if (!response.ok || !fresh) {
    return page.querySelector("[role=alert]")?.textContent ?? `the gateway does not answer (HTTP ${response.status})`;
  }
  if (isPressed || isPaused(part)) return;
  if (!("tail" in part.dataset ? addRows : replace)(part, fresh)) return WAITING;
  part.dataset.live = fresh.dataset.live ?? "";
  if (fresh.dataset.from) part.dataset.from = fresh.dataset.from;
  watchAll();
}

/**
 * Resolves after `ms`, or sooner if the tab is shown again.
 * @param {number} ms
 */
function sleep(ms) {
  return new Promise((resolve) => {
    setTimeout(resolve, ms);
    document.addEventListener("visibilitychange", resolve, { signal: AbortSignal.timeout(ms) });
  });
}

/** @param {HTMLElement} part */
async function watch(part) {
  const silence = "the gateway does not answer";
  while (part.isConnected && Number(part.dataset.live)) {
    await sleep(Number(part.dataset.live));
    if (isPaused(part)) report(part);
    if (document.hidden || isPaused(part)) continue;
    const overdue = setTimeout(report, OVERDUE_MS, part, silence);
    const trouble = await refresh(part).catch(() => silence);
    report(part, trouble, trouble === WAITING ? GRACE_MS : 0);
    clearTimeout(overdue);
  }
  report(part);
}

const watched = new WeakSet();

function watchAll() {
  for (const part of all("[data-live]").filter((part) => !watched.has(part))) {
    watched.add(part);
    watch(part);
  }
}

watchAll();
