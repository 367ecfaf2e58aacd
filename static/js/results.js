// A result page's slice controls, and the live page's updates.

const slice = document.getElementById("slice");
if (slice) {
  const showFixedAxisSliders = () => {
    const plottedAxes = document.forms["figure-controls"].elements.view.value.split(" ");
    for (const slider of slice.querySelectorAll("[data-axis]")) slider.hidden = plottedAxes.includes(slider.dataset.axis);
  };
  slice.addEventListener("input", showFixedAxisSliders);
  showFixedAxisSliders();
}

const live = document.getElementById("live");
if (live) {
  const pauseButton = document.getElementById("pause");
  const isPaused = () => pauseButton.ariaPressed === "true";
  const previousCounts = {};

  const refreshChangedFigures = () => {
    const counts = document.getElementById("activity").dataset;
    for (const section of document.querySelectorAll("[data-live]")) {
      const count = counts[section.dataset.live];
      if (count !== "0") section.hidden = false;
      // A thinned curve changes while its point count stays constant.
      if (count !== previousCounts[section.dataset.live] || (section.dataset.live === "curve" && count !== "0")) {
        section.querySelector("[data-figure]").dispatchEvent(new Event("refresh"));
      }
      previousCounts[section.dataset.live] = count;
    }
  };

  pauseButton.addEventListener("click", () => (pauseButton.ariaPressed = String(!isPaused())));
  live.addEventListener("htmx:before:request", (event) => isPaused() && event.preventDefault());
  live.addEventListener("htmx:before:swap", (event) => isPaused() && event.preventDefault());
  live.addEventListener("htmx:after:swap", refreshChangedFigures);
  refreshChangedFigures();
}
