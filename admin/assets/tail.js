// The live tail: new rows go on top of those that are there, until it is paused.

import { all } from "./dom.js";
import { replace } from "./replace.js";

const MOST_ROWS = 1000;

/**
 * @param {HTMLElement} part
 * @param {HTMLElement} fresh Holds only the rows that have ended since the last refresh.
 * @returns {boolean} Whether the part is now current.
 */
export function addRows(part, fresh) {
  const body = part.querySelector("tbody");
  if (!body) return replace(part, fresh);
  body.prepend(...[...fresh.querySelectorAll("tbody tr")].filter((row) => !document.getElementById(row.id)));
  for (const row of [...body.rows].slice(MOST_ROWS)) {
    if (!row.matches(":focus-within")) row.remove();
  }
  return true;
}

const button = document.getElementById("pause");
button?.addEventListener("click", () => {
  const isPaused = button.toggleAttribute("data-paused");
  for (const part of all("#running, #rows")) part.toggleAttribute("data-paused", isPaused);
  const [state, action] = button.children;
  state.textContent = isPaused ? "Paused" : "Live";
  action.textContent = isPaused ? "Resume" : "Pause";
});
