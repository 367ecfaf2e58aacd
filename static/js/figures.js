// Draws each [data-figure] element from the reply of its URL (see apps/figures/plotly_builders.py).
// data-controls names a form: its values join the query, and a change fetches again.
// So do a change of data-figure and a "refresh" event. All three preserve the zoom.

import { buildSaveButton } from "./figures/svg-export.js";
import { applyScheme, buildTemplate } from "./figures/theme.js";
import { fetchInBackground } from "./forms/background.js";
import { hasContentType } from "./forms/requests.js";

const LEGEND_ALLOWANCE = 40; // Pixels of legend that fit in the template's top margin.
const states = new WeakMap();
const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");
const libraries = {};
const loadedLibraries = {};
let drawQueue = Promise.resolve();

// Plotly's full bundle loads three times slower than its cartesian bundle, and only a 3D scene needs it.
// Each plot holds the bundle that rendered it, as `plot.library`.
const getBundleName = (layout) => (layout?.scene ? "whole" : "cartesian");

function loadLibrary(layout) {
  const bundleName = getBundleName(layout);
  libraries[bundleName] ??= new Promise((resolve, onerror) => {
    const src = document.querySelector("meta[name=plotly]").dataset[bundleName];
    const onload = () => resolve((loadedLibraries[bundleName] = window.Plotly));
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  });
  return libraries[bundleName];
}

function getOrCreateChild(parent, tag, className, index = 0) {
  const existing = parent.querySelectorAll(`:scope > .${className}`)[index];
  return existing ?? parent.appendChild(Object.assign(document.createElement(tag), { className }));
}

function showNote(element, text, isError) {
  const note = getOrCreateChild(element, "p", "figure-note");
  note.className = `figure-note ${isError ? "notice bad" : "help"}`;
  note.textContent = text;
  note.hidden = !text;
}

function syncZoom(element, source, change) {
  const state = states.get(element);
  if (!state.reply.linked || state.isSyncingZoom || !Object.keys(change).some((key) => /^[xy]axis\.(auto)?range/.test(key))) return;
  const { xaxis, yaxis, uirevision } = source.layout;
  state.zoom = { uirevision, x: [...xaxis.range], y: [...yaxis.range] };
  state.isSyncingZoom = true;
  const linkedPlots = [...element.querySelectorAll(".plot")].filter((plot) => plot !== source);
  Promise.all(linkedPlots.map((plot) => plot.library.relayout(plot, { "xaxis.range": [...state.zoom.x], "yaxis.range": [...state.zoom.y] })))
    .finally(() => (state.isSyncingZoom = false));
}

// uirevision preserves only a zoom made on the plot itself, not one copied from a linked plot.
function applyZoom(layout, zoom) {
  if (!zoom || zoom.uirevision !== layout.uirevision) return layout;
  return { ...layout, xaxis: { ...layout.xaxis, range: zoom.x }, yaxis: { ...layout.yaxis, range: zoom.y } };
}

// `aspect` is the data's height over its width.
function computeCssHeight({ height, aspect, margin: marginOverrides }) {
  const margin = { ...buildTemplate().layout.margin, ...marginOverrides };
  if (aspect) return `clamp(130px, (100cqw - ${margin.l + margin.r}px) * ${aspect} + ${margin.t + margin.b}px, var(--tallest, 420px))`;
  return height ? `${height}px` : "var(--height)";
}

// Figures are drawn sequentially, so that the first appears without waiting for the others.
function enqueueDraw(element) {
  const drawPromise = drawQueue.then(() => drawPanels(element));
  drawQueue = drawPromise.catch(() => {});
  return drawPromise;
}

// Create or reuse an element for each panel of the figure's reply, and return their plots.
function layOutPanels(element) {
  const { reply } = states.get(element);
  const grid = getOrCreateChild(element, "div", "panels");
  const requiredLibraries = reply.panels.map(({ layout }) => loadedLibraries[getBundleName(layout)]);
  grid.querySelectorAll(".plot").forEach((plot, index) => {
    if (plot.library === requiredLibraries[index]) return;
    plot.library.purge(plot);
    plot.parentElement.remove();
  });
  const plots = reply.panels.map(({ title, layout }, index) => {
    const panel = getOrCreateChild(grid, "div", "panel", index);
    getOrCreateChild(panel, "div", "panel-title").textContent = title;
    const plot = Object.assign(getOrCreateChild(panel, "div", "plot"), { library: requiredLibraries[index] });
    plot.style.height = `calc(${computeCssHeight(layout)} + var(--legend-excess, 0px))`;
    return plot;
  });
  showNote(element, reply.note, reply.invalid);
  return plots;
}

// Plotly draws before it returns, unless the plot has a 3D scene. Printing relies on that.
function renderPlot(element, plot, panel, scheme, size = {}) {
  const { height, aspect, ...layout } = panel.layout;
  const isNew = !plot.data;
  const template = buildTemplate();
  // On a narrow plot, a long legend also uses the left margin, which makes room for a second column.
  if (panel.data.length > 4 && plot.clientWidth < 480) template.layout.legend.x = -0.2;
  const figure = applyScheme({ data: panel.data, layout: applyZoom({ template, uirevision: "kept", ...layout, ...size }, states.get(element).zoom) }, scheme);
  const rendering = plot.library.react(plot, figure.data, figure.layout, {
    displaylogo: false, showTips: false, showSendToCloud: false,
    modeBarButtonsToRemove: ["toImage", "select2d", "lasso2d", "zoomIn2d", "zoomOut2d", "autoScale2d"],
    modeBarButtonsToAdd: [(plot.saveButton ??= buildSaveButton(plot.library))],
  });
  if (isNew) {
    plot.on("plotly_relayout", (change) => syncZoom(element, plot, change));
    plot.drawnWidth = plot.clientWidth;
    resizeObserver.observe(plot);
  }
  return rendering;
}

// A legend of several rows makes the plot taller, instead of shrinking its data area.
function fitLegend(plot) {
  const legendHeight = Number(plot.querySelector(".legend .bg")?.getAttribute("height") ?? 0);
  plot.legendExcess = Math.max(0, legendHeight - LEGEND_ALLOWANCE);
  plot.style.setProperty("--legend-excess", `${plot.legendExcess}px`);
}

// Plotly.react keeps a plot's old size, though new data may have another aspect, legend or neighbours.
async function fitPlot(plot) {
  if (!plot.isConnected || isPrinting()) return; // It may have been replaced while it was drawn or resized.
  fitLegend(plot);
  const { clientWidth, clientHeight } = plot.querySelector(".main-svg");
  if (Math.hypot(clientWidth - plot.clientWidth, clientHeight - plot.clientHeight) > 3 && plot.clientWidth) {
    await plot.library.relayout(plot, { autosize: true });
  }
}

async function drawPanels(element) {
  const state = states.get(element);
  const { reply } = state;
  await Promise.all(reply.panels.map(({ layout }) => loadLibrary(layout)));
  if (state.reply !== reply) return; // The newer reply is queued separately.
  for (const [index, plot] of layOutPanels(element).entries()) {
    if (isPrinting()) return; // endPrinting draws every figure again.
    const scheme = darkSchemeQuery.matches ? "dark" : "light";
    const [isNew, content] = [!plot.data, JSON.stringify([reply.panels[index], scheme])];
    if (content === plot.drawnContent) continue;
    plot.drawnContent = content;
    await renderPlot(element, plot, reply.panels[index], scheme);
    await fitPlot(plot);
    if (isNew) await new Promise((resolve) => setTimeout(resolve));
  }
}

function buildUrl(element) {
  const url = new URL(element.dataset.figure, location);
  const controls = document.getElementById(element.dataset.controls);
  for (const [name, value] of controls ? new FormData(controls) : []) url.searchParams.append(name, value);
  return url.href;
}

// The response to invalid settings is a figure whose note holds the error message.
const isErrorFigure = (response) => response.status === 400 && hasContentType(response, "json");

async function refreshFigure(element) {
  const state = states.get(element);
  if (!state?.hasBeenVisible || !element.dataset.figure) return;
  // One request at a time: a dragged slider shows each frame that arrives, and always the last.
  // A reply for an outdated data-figure URL is dropped.
  state.isStale = true;
  if (state.isBusy) return;
  state.isBusy = true;
  element.setAttribute("aria-busy", "true");
  while (state.isStale) {
    state.isStale = false;
    const requestedUrl = element.dataset.figure;
    const url = buildUrl(element);
    try {
      const response = await fetchInBackground(element, url, { isResult: isErrorFigure });
      if (!response) continue;
      const reply = await response.json();
      if (requestedUrl !== element.dataset.figure) continue;
      Object.assign(state, { reply, url });
      await enqueueDraw(element);
    } catch (error) {
      showNote(element, `The figure could not be loaded (${error.message ?? "no plotting library"}). Reload the page to try again.`, true);
    }
  }
  state.isBusy = false;
  element.setAttribute("aria-busy", "false");
  dispatchDrawnEvent(element);
}

function dispatchDrawnEvent(element) {
  element.dispatchEvent(new CustomEvent("figure:drawn", { bubbles: true, detail: states.get(element).reply }));
}

const isPrinting = () => document.documentElement.classList.contains("printing");

// The browser takes its snapshot when "beforeprint" returns, so a figure that was never in view is fetched synchronously.
function loadFiguresForPrinting(element) {
  const [state, url] = [states.get(element), buildUrl(element)];
  if (state.url === url) return;
  const request = new XMLHttpRequest();
  request.open("GET", url, false);
  request.send();
  Object.assign(state, { reply: JSON.parse(request.responseText), url });
}

// Draw every figure in the light scheme, at the width that the stylesheet gives html.printing.
function beginPrinting() {
  if (isPrinting()) return;
  document.documentElement.classList.add("printing");
  document.dispatchEvent(new Event("figure:printing"));
  for (const element of getFigures().filter((figure) => figure.dataset.figure && figure.checkVisibility())) {
    try {
      loadFiguresForPrinting(element);
      for (const [index, plot] of layOutPanels(element).entries()) {
        const renderForPrint = () => renderPlot(element, plot, states.get(element).reply.panels[index], "light", { width: plot.clientWidth, height: plot.clientHeight });
        plot.drawnContent = null;
        renderForPrint();
        fitLegend(plot);
        if (plot.layout.height !== plot.clientHeight) renderForPrint();
      }
      dispatchDrawnEvent(element);
    } catch (error) {
      showNote(element, `The figure could not be drawn for printing (${error.message}). Scroll to it, and print again.`, true);
    }
  }
}

function endPrinting() {
  document.documentElement.classList.remove("printing");
  redrawFigures();
}

function redrawFigures() {
  getFigures().filter((figure) => states.get(figure)?.reply).forEach(enqueueDraw);
}

const resizeObserver = new ResizeObserver((entries) => {
  if (isPrinting()) return;
  for (const { target: plot } of entries) {
    if (!plot.isConnected) resizeObserver.unobserve(plot);
    else if (plot.clientWidth && plot.clientWidth !== plot.drawnWidth) plot.library.Plots.resize(plot).then(() => fitPlot(plot));
    plot.drawnWidth = plot.clientWidth;
  }
});

const visibilityObserver = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    visibilityObserver.unobserve(target);
    states.get(target).hasBeenVisible = true;
    refreshFigure(target);
  }
}, { rootMargin: "200px" });

const urlObserver = new MutationObserver((changes) => changes.forEach(({ target }) => refreshFigure(target)));
const getFigures = () => [...document.querySelectorAll("[data-figure]")];

function registerFigures() {
  for (const element of getFigures().filter((figure) => !states.has(figure))) {
    states.set(element, {});
    loadLibrary();
    visibilityObserver.observe(element);
    urlObserver.observe(element, { attributeFilter: ["data-figure"] });
    element.addEventListener("refresh", () => refreshFigure(element));
  }
}

registerFigures();
htmx.onLoad(registerFigures);
document.addEventListener("input", ({ target }) => {
  const id = target.form?.getAttribute("id");
  getFigures().filter((figure) => id && figure.dataset.controls === id).forEach(refreshFigure);
});
darkSchemeQuery.addEventListener("change", redrawFigures);
addEventListener("beforeprint", beginPrinting);
addEventListener("afterprint", endPrinting);
