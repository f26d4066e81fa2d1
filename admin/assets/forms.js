// What forms do beyond HTML.

import { all } from "./dom.js";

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

addEventListener("change", showWhatApplies);
addEventListener("pageshow", showWhatApplies);
addEventListener("submit", sendInPlace);
for (const button of all("[data-confirm]")) {
  button.addEventListener("click", (event) => confirm(button.dataset.confirm) || event.preventDefault());
}
showWhatApplies();
