// Offers a page's times in the browser's own time zone.

import { all } from "./dom.js";

for (const link of all("[data-own-zone]")) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const url = new URL(location.href);
  url.searchParams.set("tz", zone);
  link.setAttribute("href", url.href);
  link.hidden = zone === "UTC";
}
