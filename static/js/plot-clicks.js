// Reports the coordinates of each click on the panels of a [data-clickable] figure. A panel's layout.meta names
// the coordinate of each axis, and in `fixed` those that its plane fixes. A coordinate is that of the nearest
// data point, or that of the pointer if meta.bounds has its range.

const MAX_CLICK_MOVEMENT_PIXELS = 4;

// Rounds to the last digit that is finer than 1/1000 of the range, and clamps to the range.
function roundToRange(value, [low, high]) {
  const digitCount = Math.max(0, 3 - Math.floor(Math.log10(high - low)));
  return Math.min(Math.max(Number(value.toFixed(digitCount)), low), high);
}

function getPointerValue(plot, point, pointer, axis) {
  const plotArea = plot.querySelector(".nsewdrag").getBoundingClientRect();
  return point[`${axis}axis`].p2d(pointer[axis] - plotArea[axis]);
}

function getCoordinates(plot, point, pointer) {
  const { meta } = plot.layout;
  const coordinates = { ...meta.fixed };
  for (const axis of [..."xyz"].filter((axis) => meta[axis])) {
    const bounds = meta.bounds?.[meta[axis]];
    coordinates[meta[axis]] = bounds ? roundToRange(getPointerValue(plot, point, pointer, axis), bounds) : point[axis];
  }
  return coordinates;
}

function addClickListeners(plot, callback) {
  let hoveredPoint, pointerDown;
  plot.on("plotly_click", ({ points }) => {
    if (!plot.layout.scene) callback(getCoordinates(plot, points[0], pointerDown));
  });
  // A 3D scene emits a click for every frame of a drag, so there a click is a pointerup without movement.
  plot.on("plotly_hover", ({ points }) => (hoveredPoint = points[0]));
  plot.on("plotly_unhover", () => (hoveredPoint = null));
  plot.addEventListener("pointerdown", (event) => (pointerDown = event));
  plot.addEventListener("pointerup", ({ x, y }) => {
    const isClick = pointerDown && Math.hypot(x - pointerDown.x, y - pointerDown.y) < MAX_CLICK_MOVEMENT_PIXELS;
    if (plot.layout.scene && isClick && hoveredPoint) callback(getCoordinates(plot, hoveredPoint, pointerDown));
  });
}

export function registerPlotClickHandler(callback) {
  const initializedPlots = new WeakSet();
  document.addEventListener("figure:drawn", ({ target }) => {
    for (const plot of target.querySelectorAll("[data-clickable] .plot")) {
      if (!initializedPlots.has(plot)) addClickListeners(plot, callback);
      initializedPlots.add(plot);
    }
  });
}
