// Animates the flow's transport: the points of each panel's last trace move along the reply's frames.

const figure = document.getElementById("transport");
const controls = document.getElementById("transport-controls");
const PLAY_SECONDS = 2.5;

function connectPlayer(button, slider) {
  let frames = [];
  let isPlaying = false;

  function renderFrame() {
    const plots = figure.querySelectorAll(".plot");
    frames.slice(0, plots.length).forEach((path, index) => {
      const plot = plots[index];
      const position = slider.value * (path.length - 1);
      const [previousFrame, nextFrame] = [path[Math.floor(position)], path[Math.ceil(position)]];
      const interpolateAxis = (axis) => previousFrame[axis].map((start, point) => start + (nextFrame[axis][point] - start) * (position % 1));
      plot.library.restyle(plot, { x: [interpolateAxis(0)], y: [interpolateAxis(1)] }, plot.data.length - 1);
    });
  }

  function setPlaying(value) {
    isPlaying = value;
    button.textContent = value ? "Pause" : "Play";
  }

  async function playAnimation() {
    const startValue = Number(slider.value) < 1 ? Number(slider.value) : 0;
    const startTime = performance.now();
    setPlaying(true);
    while (isPlaying) {
      slider.value = startValue + (performance.now() - startTime) / 1000 / PLAY_SECONDS;
      slider.dispatchEvent(new Event("input", { bubbles: true }));
      if (Number(slider.value) === 1) setPlaying(false);
      await new Promise(requestAnimationFrame);
    }
  }

  button.addEventListener("click", () => (isPlaying ? setPlaying(false) : playAnimation()));
  slider.addEventListener("input", renderFrame);
  slider.addEventListener("pointerdown", () => setPlaying(false));
  figure.addEventListener("figure:drawn", ({ detail }) => {
    frames = detail?.frames ?? [];
    if (Number(slider.value) < 1) renderFrame();
  });
}

if (figure) connectPlayer(controls.querySelector("button"), controls.querySelector("input"));
