// Figures that share one form. Each lists the name prefixes of its controls in data-uses, and is fetched again
// only when one of those changes while it is visible. data-legend gives its panels one legend.
// Requests of a data-debounced figure are delayed until input stops, so that they do not delay the others.

const DEBOUNCE_MS = 250;
let debounceTimer;
const figures = [...document.querySelectorAll("[data-uses]")];
const visibleFigures = new Set(figures);

function updateFigureUrl(figure, isVisible = visibleFigures.has(figure)) {
  const form = document.getElementById(figure.dataset.form);
  const isOutdated = figure.classList.toggle("outdated", !form.checkValidity());
  if (isOutdated || !isVisible) return;
  const url = new URL(figure.dataset.figure, location);
  const prefixes = figure.dataset.uses.split(" ");
  url.search = new URLSearchParams([...new FormData(form)].filter(([name]) => prefixes.some((prefix) => name.startsWith(prefix))));
  if (figure.dataset.figure !== url.href) figure.dataset.figure = url.href;
}

function showTime(slider) {
  const text = `${Number((slider.value * slider.dataset.seconds).toPrecision(4))} s`;
  slider.nextElementSibling.textContent = text;
  slider.setAttribute("aria-valuetext", text);
}

function createLegendKey({ name, line }) {
  const key = Object.assign(document.createElement("span"), { className: "key" });
  // Names arrive escaped for Plotly.
  key.textContent = new DOMParser().parseFromString(name, "text/html").body.textContent;
  key.style.setProperty("--hue", line.color);
  key.classList.toggle("dotted", line.dash !== "solid");
  return key;
}

function showLegend(figure, { panels }) {
  const lines = panels.flatMap((panel) => panel.data).filter((trace) => trace.name && trace.line);
  const legend = figure.querySelector(".legend") ?? Object.assign(document.createElement("div"), { className: "legend row small" });
  legend.replaceChildren(...[...new Map(lines.map((trace) => [trace.name, trace])).values()].map(createLegendKey));
  figure.prepend(legend);
}

const visibilityObserver = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    visibleFigures[isIntersecting ? "add" : "delete"](target);
    updateFigureUrl(target);
  }
}, { rootMargin: "100px" });

for (const figure of figures) {
  updateFigureUrl(figure);
  visibilityObserver.observe(figure);
}
document.querySelectorAll("[data-seconds]").forEach(showTime);
document.addEventListener("input", ({ target }) => {
  if (target.dataset.seconds) showTime(target);
  figures.filter((figure) => !("debounced" in figure.dataset)).forEach((figure) => updateFigureUrl(figure));
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(() => figures.forEach((figure) => updateFigureUrl(figure)), DEBOUNCE_MS);
});
document.addEventListener("figure:printing", () => figures.forEach((figure) => updateFigureUrl(figure, true)));
document.addEventListener("figure:drawn", ({ target, detail }) => "legend" in target.dataset && detail && showLegend(target, detail));
document.addEventListener("submit", (event) => event.target.matches("[data-in-url]") && event.preventDefault());
