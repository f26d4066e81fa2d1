// Says when a page is out of date, and why.

const loaded = new Date();
/** @type {WeakMap<Element, Date>} When each live part was last current. */
const current = new WeakMap();
/** @type {Map<Element, string>} Why some cannot be refreshed. */
const troubles = new Map();

/**
 * Notes that a part is current, or else why it is not.
 * @param {Element} part
 * @param {string} [trouble]
 * @param {number} [graceMs] How old the part may get before this trouble is told.
 */
export function report(part, trouble, graceMs = 0) {
  if (graceMs && Date.now() - Number(current.get(part) ?? loaded) < graceMs) return;
  if (trouble) {
    troubles.set(part, trouble);
  } else {
    troubles.delete(part);
    current.set(part, new Date());
  }
  const notice = document.getElementById("offline");
  if (!notice) return;
  const [[first, why] = []] = troubles;
  const time = ((first && current.get(first)) ?? loaded).toISOString().slice(11, 19);
  const text = why ? `This page is out of date since ${time} UTC: ${why}.` : "";
  // A screen reader would repeat a text that is set again.
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !why;
  document.body.classList.toggle("stale", Boolean(why));
}
