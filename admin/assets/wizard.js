// Sends a form with `data-result` without leaving the page, so that a secret stays in its field between test and save.

import { showFirstMistake, showWhatApplies } from "./forms.js";

/** The test that is running. What it finds would say nothing about a form that has changed since. */
let test = new AbortController();

/**
 * @param {HTMLElement} result
 * @param {string} text
 * @param {string} className
 */
function say(result, text, className) {
  result.replaceChildren(Object.assign(document.createElement("p"), { textContent: text, className }));
}

/**
 * Puts the form as it came back in place of `form`, with the secrets that were typed.
 * @param {HTMLFormElement} form
 * @param {Element} refused
 */
function takeOver(form, refused) {
  for (const secret of refused.querySelectorAll("input")) {
    const typed = secret.type === "password" && form.elements.namedItem(secret.name);
    if (!(typed instanceof HTMLInputElement)) continue;
    Object.assign(secret, { value: typed.value, placeholder: typed.placeholder, required: typed.required });
  }
  form.replaceChildren(...refused.childNodes);
  showWhatApplies();
  showFirstMistake();
}

/** @param {HTMLFormElement} form */
function clearMistakes(form) {
  for (const message of form.querySelectorAll(".mistake, .refused")) message.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement} result
 * @param {URLSearchParams} body
 */
async function send(form, result, body) {
  const isTest = body.get("action") === "test";
  test.abort();
  test = new AbortController();
  const signal = isTest ? test.signal : null;
  say(result, isTest ? "Testing…" : "Saving…", "muted");
  form.inert = !isTest;
  try {
    const response = await fetch(location.pathname, { method: "POST", body, signal, headers: { "X-Refresh": "1" } });
    if (response.redirected) return location.assign(response.url);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const [answer, alert] = [page.querySelector("form[data-result]"), page.querySelector("[role=alert]")];
    form.inert = false;
    if (!answer) return say(result, alert?.textContent ?? silence(isTest), "note bad");
    if (!response.ok) return takeOver(form, answer);
    clearMistakes(form);
    result.replaceChildren(...(page.getElementById(result.id)?.childNodes ?? []));
  } catch {
    if (signal?.aborted) return;
    form.inert = false;
    say(result, silence(isTest), "note bad");
  }
}

/** @param {boolean} isTest */
const silence = (isTest) =>
  `The gateway did not answer${isTest ? "." : ", so this may or may not be saved. It is safe to save again."}`;

for (const form of document.querySelectorAll("form[data-result]")) {
  if (!(form instanceof HTMLFormElement)) continue;
  const result = () => /** @type {HTMLElement} */ (document.getElementById(form.dataset.result ?? ""));
  let isTested = false;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (form.inert) return;
    isTested = true;
    const fields = [...new FormData(form, event.submitter)].map(([name, value]) => [name, String(value)]);
    send(form, result(), new URLSearchParams(fields));
  });
  form.addEventListener("input", () => {
    test.abort();
    if (isTested) say(result(), "The form has changed, and is not tested as it now stands.", "muted");
  });
  addEventListener("pageshow", () => {
    form.inert = false;
  });
}
