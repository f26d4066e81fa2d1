// Keeps the parts of a page that are marked `data-live` current.

import { all } from "./dom.js";

const CONTROLS = "a[href], button, summary";

/**
 * Replaces a live part of the page. Selected text stays selected, and the focus stays on the same control.
 * @param {HTMLElement} part
 * @param {HTMLElement} fresh
 */
function update(part, fresh) {
  part.dataset.live = fresh.dataset.live ?? "";
  const selection = getSelection();
  if (part.innerHTML === fresh.innerHTML || (selection?.type === "Range" && part.contains(selection.anchorNode)))
    return;
  /** @param {Element} control */
  const target = (control) => control.getAttribute("href") ?? control.closest("form")?.getAttribute("action");
  const focused = [...part.querySelectorAll(CONTROLS)].find((control) => control === document.activeElement);
  const wanted = focused && target(focused);
  const offsets = [...part.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll(".scroll").forEach((table, index) => {
    table.scrollLeft = offsets[index] ?? 0;
  });
  const same = wanted && [...part.querySelectorAll(CONTROLS)].find((control) => target(control) === wanted);
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

/** A click needs its element to last from press to release. */
let isPressed = false;
for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(type, () => {
    isPressed = type === "pointerdown";
  });
}

/** Asks for this page again, and takes over the parts that are marked `data-live`. */
async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
  if (response.redirected) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && !isPressed) update(part, fresh);
  }
}

/** A part's `data-live` is how many milliseconds it may age. */
async function keepLive() {
  const offline = document.getElementById("offline");
  for (;;) {
    const ages = all("[data-live]").map((part) => Number(part.dataset.live) || Infinity);
    const wait = Math.min(...ages);
    if (wait === Infinity || !offline) return;
    await new Promise((resolve) => setTimeout(resolve, wait));
    if (document.hidden) continue;
    offline.hidden = await refresh().then(
      () => true,
      () => false,
    );
  }
}

keepLive();
