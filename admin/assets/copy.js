// The Copy buttons.

import { all } from "./dom.js";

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

for (const button of all("[data-copy]")) button.addEventListener("click", () => copy(button));
