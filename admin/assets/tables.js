// Fits tables to a narrow window. There the stylesheet wraps each row, so every cell gets its column's heading.

import { all } from "./dom.js";

function prepare() {
  for (const table of document.querySelectorAll("table")) {
    if (table.matches(".log, .matrix, .story, .labelled")) continue;
    const headings = [...(table.tHead?.rows[0]?.cells ?? [])].map((heading) => heading.textContent?.trim());
    for (const cell of table.querySelectorAll("td")) {
      if (cell.textContent?.trim() && !cell.querySelector("button"))
        cell.dataset.label = headings[cell.cellIndex] ?? "";
    }
    table.classList.add("labelled");
  }
  // A table that may scroll needs something to focus, or a keyboard cannot scroll it.
  for (const box of all(".scroll:has(td):not(:has(a, button))")) box.tabIndex = 0;
}

new MutationObserver(prepare).observe(document.body, { childList: true, subtree: true });
prepare();
