// Replaces a part of the page without disturbing whoever is using it.

const CONTROLS = "a[href], button, summary, [tabindex]";

/** @type {WeakMap<Element, string>} What each part last got from the server, before other scripts added to it. */
const served = new WeakMap();

/**
 * What a control does.
 * @param {Element} control
 */
const target = (control) =>
  [control.closest("form"), control].flatMap((it) =>
    ["action", "href", "name", "value"].map((name) => it?.getAttribute(name)),
  );

/**
 * What a control does, and to which item. An item is known by its `data-key`, or else by all that can be done to it.
 * @param {Element} control
 */
function identity(control) {
  const item = control.closest("[data-key], tr, .item");
  const key = item?.getAttribute("data-key") ?? [...(item?.querySelectorAll(CONTROLS) ?? [])].map(target);
  return JSON.stringify([key, control.tagName, target(control)]);
}

/**
 * A part waits while text in it is selected or typed. The focus stays on the same control of the same item. If that is
 * gone, the focus goes to the part as a whole, where Enter does nothing.
 * @param {HTMLElement} part
 * @param {HTMLElement} fresh
 * @returns {boolean} Whether the part is now current.
 */
export function replace(part, fresh) {
  if ((served.get(part) ?? part.innerHTML) === fresh.innerHTML) return true;
  const selection = getSelection();
  const isSelected = selection?.type === "Range" && part.contains(selection.anchorNode);
  const isTypedIn = part.querySelector("input:focus, textarea:focus");
  if (isSelected || isTypedIn) return false;
  served.set(part, fresh.innerHTML);
  const focused = document.activeElement;
  const wanted = focused && focused !== part && part.contains(focused) && identity(focused);
  const offsets = [...part.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll(".scroll").forEach((table, index) => {
    table.scrollLeft = offsets[index] ?? 0;
  });
  if (!wanted) return true;
  const [same, twin] = [...part.querySelectorAll(CONTROLS)].filter((control) => identity(control) === wanted);
  const next = same instanceof HTMLElement && !twin ? same : part;
  if (next === part) part.tabIndex = -1;
  next.focus({ preventScroll: true });
  return true;
}
