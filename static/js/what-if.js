// Refreshes the metrics when the settings change, and shows the deviation figure if a reference is stored.
// The costly energy balance is requested separately, after a longer debounce.

const DEBOUNCE_MS = 200;
const ENERGY_DEBOUNCE_MS = 600;
const POLL_INTERVAL_MS = 1000;
const form = document.getElementById("settings");
const metrics = document.getElementById("metrics");
const difference = document.getElementById("difference");
const ignoredInputs = metrics.dataset.ignoredInputs.split(" ");
let timer;
let includesEnergy = false;

function scheduleRefresh(delay, { energy }) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    timer = null;
    includesEnergy = energy;
    if (form.checkValidity()) htmx.trigger(metrics, "settings-changed");
  }, delay);
}

document.addEventListener("input", ({ target }) => {
  const name = target.name || target.closest(".slider-field")?.querySelector("[name]").name;
  htmx.trigger("#code-samples", "edited");
  if (ignoredInputs.includes(name)) return;
  document.querySelectorAll("#metrics, #metrics-summary").forEach((element) => element.classList.add("outdated"));
  scheduleRefresh(DEBOUNCE_MS, { energy: false });
});
metrics.addEventListener("htmx:config:request", ({ detail }) => includesEnergy && detail.ctx.request.body.set("energy", "yes"));
metrics.addEventListener("htmx:after:swap", () => {
  const wasHidden = difference.hidden;
  difference.hidden = !metrics.querySelector("[data-solved=yes]");
  if (wasHidden && !difference.hidden) difference.querySelector("figure").dispatchEvent(new Event("refresh"));
  if (timer) return;
  metrics.classList.remove("outdated");
  if (metrics.querySelector("[data-waiting]")) scheduleRefresh(POLL_INTERVAL_MS, { energy: true });
  else if (metrics.querySelector("[data-partial]")) scheduleRefresh(ENERGY_DEBOUNCE_MS, { energy: true });
});
