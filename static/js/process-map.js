// A click on the process map opens that power and speed on the what-if page.

import { registerPlotClickHandler } from "./plot-clicks.js";

registerPlotClickHandler((setting) => {
  const url = new URL(document.getElementById("what-if-link").href);
  for (const [name, value] of Object.entries(setting)) url.searchParams.set(name, value);
  url.searchParams.delete("step");
  url.searchParams.set("view", "pool");
  location.assign(url);
});
