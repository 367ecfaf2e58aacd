// Saves a plot as a standalone SVG: light colours on white, with its title and its whole legend.

import { applyLightTheme } from "./theme.js";

// The page's font is not embedded, and a wider fallback would overrun the measured labels. These three share their metrics.
const FONT_FAMILY = "Arial, Helvetica, 'Liberation Sans', sans-serif";
const [MIN_WIDTH, MIN_HEIGHT, TITLE_HEIGHT] = [520, 240, 30];
const [LEGEND_ROW_HEIGHT, LEGEND_PADDING] = [20, 70];

function measureText(text, size) {
  const context = document.createElement("canvas").getContext("2d");
  context.font = `${size}px ${FONT_FAMILY}`;
  return context.measureText(text).width;
}

const escapeText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

async function renderSvg(plot, title) {
  const { data, layout } = applyLightTheme({ data: plot.data, layout: plot.layout });
  // The panels of a [data-legend] figure share one legend in the page, which a file cannot refer to.
  const showlegend = plot.closest("[data-legend]") !== null || plot.querySelector(".legend") !== null;
  const names = showlegend ? data.filter((trace) => trace.name && trace.showlegend !== false).map((trace) => trace.name) : [];
  const legendWidth = Math.max(0, ...names.map((name) => LEGEND_PADDING + measureText(name, 11)));
  const margin = { ...layout.template.layout.margin, ...layout.margin, t: 16 + TITLE_HEIGHT };
  const width = Math.max(Math.max(plot.clientWidth, MIN_WIDTH) + legendWidth, measureText(title, 13) + 24);
  const plotHeight = plot.clientHeight - (plot.legendExcess ?? 0) + TITLE_HEIGHT;
  const height = Math.max(plotHeight, MIN_HEIGHT, names.length * LEGEND_ROW_HEIGHT + margin.t + margin.b);
  Object.assign(layout, {
    showlegend,
    paper_bgcolor: "#ffffff",
    font: { family: FONT_FAMILY },
    title: { text: escapeText(title), font: { size: 13, color: layout.template.layout.legend.font.color }, x: 12 / width, xanchor: "left", y: 1 - 12 / height, yanchor: "top" },
    margin: { ...margin, r: margin.r + legendWidth },
    legend: { orientation: "v", tracegroupgap: 0, xref: "container", x: 1 - legendWidth / width, xanchor: "left", y: 1, yanchor: "top" },
  });
  const text = await plot.library.toImage({ data, layout }, { format: "svg", width, height, imageDataOnly: true });
  const svg = new DOMParser().parseFromString(text, "image/svg+xml");
  // A viewer may lack all three fonts. Its wider text must then not be cut at the legend's measured box.
  svg.querySelectorAll(".legend [clip-path]").forEach((group) => group.removeAttribute("clip-path"));
  return new XMLSerializer().serializeToString(svg);
}

async function saveSvg(plot) {
  const title = plot.parentElement.querySelector(".panel-title").textContent || plot.closest("[data-figure]").ariaLabel;
  const href = URL.createObjectURL(new Blob([await renderSvg(plot, title)], { type: "image/svg+xml" }));
  Object.assign(document.createElement("a"), { href, download: `${title}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const buildSaveButton = (library) => ({ name: "saveSvg", title: "Download as SVG", icon: library.Icons.camera, click: saveSvg });
