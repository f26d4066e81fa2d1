// Keyboard shortcuts.

import { all } from "./dom.js";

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
