// The plots' template, and the var(--token) colours of a figure in the light or the dark scheme.

const STYLE_VARIABLE = /^var\(--[\w-]+\)$/;
const colours = { light: new Map(), dark: new Map() };

function resolveColour(token, scheme) {
  if (!colours[scheme].has(token)) {
    const probe = document.head.appendChild(document.createElement("meta"));
    Object.assign(probe.style, { color: token, colorScheme: scheme });
    colours[scheme].set(token, getComputedStyle(probe).color);
    probe.remove();
  }
  return colours[scheme].get(token);
}

function mapStrings(value, convert) {
  if (Array.isArray(value)) return value.map((item) => mapStrings(item, convert));
  if (value?.constructor === Object) {
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mapStrings(item, convert)]));
  }
  return typeof value === "string" ? convert(value) : value;
}

// Return a copy of `value` with its tokens replaced by the colours of `scheme`.
export function applyScheme(value, scheme) {
  return mapStrings(value, (text) => (STYLE_VARIABLE.test(text) ? resolveColour(text, scheme) : text));
}

// Return a copy of `value`, the result of applyScheme, in the light scheme.
export function applyLightTheme(value) {
  const lightColours = new Map([...colours.dark].map(([token, colour]) => [colour, resolveColour(token, "light")]));
  return mapStrings(value, (text) => lightColours.get(text) ?? text);
}

export function buildTemplate() {
  const axis = {
    gridcolor: "var(--line)", linecolor: "var(--line-strong)", tickcolor: "var(--line-strong)", zerolinecolor: "var(--line-strong)",
    ticks: "outside", ticklen: 3, automargin: true, exponentformat: "e", minorloglabels: "complete", title: { standoff: 6, font: { size: 12 } },
  };
  return {
    layout: {
      font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: "var(--muted)" },
      paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
      colorway: [1, 2, 3, 4, 5, 6, 7, 8].map((index) => `var(--c${index})`),
      // Large enough for most labels: a margin that has to grow makes Plotly draw everything twice.
      margin: { l: 60, r: 12, t: 42, b: 48 }, xaxis: axis, yaxis: axis, hovermode: "closest",
      // Past its maxheight a legend would scroll, and hide entries.
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", maxheight: 4000, font: { color: "var(--text)" } },
      hoverlabel: { bgcolor: "var(--surface)", bordercolor: "var(--line-strong)", font: { color: "var(--text)" }, namelength: -1 },
      modebar: { bgcolor: "var(--surface)", color: "var(--line-strong)", activecolor: "var(--accent)" },
    },
  };
}
