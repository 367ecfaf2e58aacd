// A base's card is in the drop zone while its checkbox is checked. A slider sets a single alpha.

import { notifyInput } from "../forms/values.js";

const $ = (id) => document.getElementById(id);
const form = $("experiment");
const [unselectedZone, selectedZone] = [$("unselected-bases"), $("selected-bases")];
const alphaInput = form.elements["mixture.alpha"];
const slider = $("alpha-slider").querySelector("input");
const DEFAULT_SEARCH_ALPHAS = "0.2, 0.4, 0.6, 0.8";

const parseAlphas = () => (alphaInput.value.match(/[^\s,;]+/g) ?? []).map(Number).filter((alpha) => alpha >= 0 && alpha <= 1);
const formatFractions = (fractions) => (fractions.length ? `${fractions.map((fraction) => Math.round(100 * fraction)).join(", ")}% of the points` : "");

function renderMixture() {
  for (const checkbox of [...form.elements["mixture.base"]]) {
    const zone = checkbox.checked ? selectedZone : unselectedZone;
    if (zone.contains(checkbox)) continue;
    const hadFocus = document.activeElement === checkbox;
    zone.append(checkbox.closest(".rule-card"));
    if (hadFocus) checkbox.focus();
  }
  const alphas = parseAlphas();
  $("base-fraction").textContent = formatFractions(alphas);
  $("flow-fraction").textContent = formatFractions(alphas.map((alpha) => 1 - alpha));
  if (alphas.length === 1) slider.value = alphas[0];
  slider.parentElement.classList.toggle("idle", alphas.length !== 1);
}

function handleDrop({ item, to }) {
  const checkbox = item.querySelector("input");
  checkbox.checked = to === selectedZone;
  notifyInput(checkbox);
}

for (const zone of [unselectedZone, selectedZone]) Sortable.create(zone, { group: "bases", sort: false, animation: 120, delay: 150, delayOnTouchOnly: true, onAdd: handleDrop });
slider.addEventListener("input", () => {
  alphaInput.value = slider.value;
  notifyInput(alphaInput);
});
form.addEventListener("input", ({ target }) => {
  if (target.dataset.searches && parseAlphas().length < 2) alphaInput.value = DEFAULT_SEARCH_ALPHAS;
});
form.addEventListener("form:changed", renderMixture);
