// What the pages do beyond HTML. They are all usable without it.

/**
 * @param {string} selector
 * @returns {HTMLElement[]}
 */
const all = (selector) => [...document.querySelectorAll(selector)].filter((found) => found instanceof HTMLElement);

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

/** A fieldset with `data-when="kind" data-is="a b"` takes part only while its form's `kind` is `a` or `b`. */
function showWhatApplies() {
  for (const fields of document.querySelectorAll("fieldset")) {
    const { when, is } = fields.dataset;
    if (!when || !is || !fields.form) continue;
    fields.hidden = !is.split(" ").includes(String(new FormData(fields.form).get(when)));
    fields.disabled = fields.hidden;
  }
}

/**
 * Copies the element that `data-copy` names. Where the browser forbids that, the text is left selected.
 * @param {HTMLElement} button
 */
async function copy(button) {
  const source = document.getElementById(button.dataset.copy ?? "");
  if (!source) return;
  getSelection()?.selectAllChildren(source);
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(source.textContent ?? "");
  button.textContent = "Copied";
  setTimeout(() => {
    button.textContent = "Copy";
  }, 1500);
}

/**
 * Sends a form with `data-result` without leaving the page, so that a secret stays in its field between test and save.
 * @param {SubmitEvent} event
 */
async function sendInPlace(event) {
  const { target: form, submitter } = event;
  const result = form instanceof HTMLFormElement && document.getElementById(form.dataset.result ?? "");
  if (!result) return;
  event.preventDefault();
  if (result.ariaBusy) return;
  const body = new URLSearchParams([...new FormData(form, submitter)].map(([name, value]) => [name, String(value)]));
  result.ariaBusy = "true";
  try {
    const response = await fetch(location.pathname, { method: "POST", body, headers: { "X-Refresh": "1" } });
    if (response.redirected) return location.assign(response.url);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    result.replaceChildren(...(page.getElementById(result.id)?.childNodes ?? page.querySelectorAll("[role=alert]")));
  } catch {
    result.textContent = "The gateway does not answer.";
  } finally {
    result.ariaBusy = null;
  }
}

/**
 * `/` goes to the search box; `j` and `k` move through a table's rows.
 * @param {KeyboardEvent} event
 */
function onKey(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const rows = all("a.row");
  const at = rows.findIndex((row) => row.matches(":focus"));
  const next = { "/": all(".find input")[0], j: rows[at + 1], k: rows[at - 1] }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
}

addEventListener("keydown", onKey);
addEventListener("change", showWhatApplies);
addEventListener("pageshow", showWhatApplies);
addEventListener("submit", sendInPlace);
for (const button of all("[data-copy]")) button.addEventListener("click", () => copy(button));
for (const button of all("[data-confirm]")) {
  button.addEventListener("click", (event) => confirm(button.dataset.confirm) || event.preventDefault());
}
for (const link of all("[data-own-zone]")) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const url = new URL(location.href);
  url.searchParams.set("tz", zone);
  link.setAttribute("href", url.href);
  link.hidden = zone === "UTC";
}
showWhatApplies();
keepLive();
