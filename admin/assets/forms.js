// What every form does beyond HTML: it shows the fields that apply, goes once, and brings its mistakes into view.

import { all } from "./dom.js";

/** The gateway acts once in any case, so a form whose answer never comes may be sent again after this long. */
const BUSY_MS = 5000;

/** A fieldset with `data-when="kind" data-is="a b"` takes part only while its form's `kind` is `a` or `b`. */
export function showWhatApplies() {
  for (const fields of document.querySelectorAll("fieldset")) {
    const { when, is } = fields.dataset;
    if (!when || !is || !fields.form) continue;
    fields.hidden = !is.split(" ").includes(String(new FormData(fields.form).get(when)));
    fields.disabled = fields.hidden;
  }
}

export function showFirstMistake() {
  const [first] = all(".refused, [aria-invalid=true], .mistake");
  first?.focus({ preventScroll: true });
  first?.scrollIntoView({ block: "center" });
}

/** @param {SubmitEvent} event */
function sendOnce(event) {
  const { target: form, submitter } = event;
  if (!(form instanceof HTMLFormElement) || form.method !== "post" || form.dataset.result) return;
  const question = submitter?.dataset.confirm;
  if (form.ariaBusy || (question && !confirm(question))) return event.preventDefault();
  // A form that a refresh brought in belongs to this page too.
  const once = document.querySelector("[name=once]:not([value=''])")?.getAttribute("value");
  form.querySelector("[name=once][value='']")?.setAttribute("value", once ?? "");
  form.ariaBusy = "true";
  setTimeout(() => {
    form.ariaBusy = null;
  }, BUSY_MS);
}

/**
 * Back can bring a page out of the browser's memory as it was left. What is sent from it then is meant anew.
 * @param {PageTransitionEvent} event
 */
function startAfresh({ persisted }) {
  if (!persisted) return;
  for (const once of all("[name=once]:not([value=''])")) once.setAttribute("value", `${once.getAttribute("value")}+`);
  for (const form of document.forms) form.ariaBusy = null;
}

addEventListener("change", showWhatApplies);
addEventListener("pageshow", showWhatApplies);
addEventListener("pageshow", startAfresh);
addEventListener("submit", sendOnce);
showWhatApplies();
showFirstMistake();
// A reload then gets the page afresh, where it would send the refused form again.
for (const page of all("[data-address]")) history.replaceState(null, "", page.dataset.address);
