// A slider field is a number input and a range input. It shows the trained range and flags a value outside it.
// The alloy picker sets the fields, and the settings are appended to each link with data-forward-settings.

import { registerPlotClickHandler } from "./plot-clicks.js";

const form = document.getElementById("settings");
const alloyPicker = document.getElementById("alloy");
const alloys = JSON.parse(document.getElementById("alloys")?.textContent ?? "[]");
const fields = [...document.querySelectorAll(".slider-field")].map((element) => {
  const isLogarithmic = "log" in element.dataset;
  const transform = isLogarithmic ? Math.log : Number;
  const [low, high, min, max] = ["low", "high", "min", "max"].map((name) => Number(element.dataset[name]));
  const [input, slider] = element.querySelectorAll("input");
  const toFraction = (value) => (transform(value) - transform(min)) / (transform(max) - transform(min));
  const toValue = (fraction) => (isLogarithmic ? min * (max / min) ** fraction : min + fraction * (max - min));
  return { element, input, slider, low, high, min, max, toFraction, toValue };
});

// Rounds the value at `fraction` to the digit that one step of the slider changes.
function getRoundedValue({ slider, toValue, min, max }, fraction) {
  const value = toValue(fraction);
  const unit = 10 ** Math.floor(Math.log10(Math.abs(toValue(fraction + 1 / slider.max) - value)));
  return Math.min(Math.max(Number((Math.round(value / unit) * unit).toPrecision(14)), min), max);
}

function renderField({ element, input, slider, low, high, toFraction }) {
  const value = input.valueAsNumber;
  const isExtrapolated = value < low || value > high;
  const range = [low, high].map((end) => Number(end.toPrecision(6))).join(" to ");
  element.classList.toggle("bad", !input.validity.valid);
  element.classList.toggle("warn", input.validity.valid && isExtrapolated);
  element.querySelector(".flag").textContent = input.validationMessage || (isExtrapolated ? `Extrapolated: trained on ${range}` : "");
  if (!slider || Number.isNaN(value)) return;
  slider.ariaValueText = input.value;
  if (document.activeElement !== slider) slider.value = toFraction(value) * slider.max || 0;
}

function matchesSettings({ values }) {
  return Object.entries(values).every(([name, value]) => !form.elements[name] || Number(form.elements[name].value) === Number(value));
}

function renderSettings() {
  fields.forEach(renderField);
  if (alloyPicker && !(alloys[alloyPicker.value] && matchesSettings(alloys[alloyPicker.value]))) {
    alloyPicker.value = alloys.some(matchesSettings) ? alloys.findIndex(matchesSettings) : "";
  }
  for (const summary of document.querySelectorAll("[data-model]")) {
    summary.hidden = Boolean(form.elements.model) && summary.dataset.model !== form.elements.model.value;
  }
  const query = new URLSearchParams(location.search);
  for (const [name, value] of new FormData(form)) query.set(name, value);
  for (const link of document.querySelectorAll("a[data-forward-settings]")) link.search = query;
}

function setValues(values) {
  const inputs = Object.keys(values).map((name) => form.elements[name]).filter(Boolean);
  for (const input of inputs) input.value = values[input.name];
  for (const type of ["input", "change"]) inputs[0]?.dispatchEvent(new Event(type, { bubbles: true }));
}

function selectPoint(coordinates) {
  const values = {};
  for (const [name, value] of Object.entries(coordinates)) {
    const field = fields.find(({ input }) => [`at-${name}`, `set-${name}`].includes(input.name));
    if (field) values[field.input.name] = getRoundedValue(field, field.toFraction(value));
  }
  setValues(values);
}

for (const field of fields.filter(({ slider }) => slider)) {
  const { element, input, slider, low, high, toFraction } = field;
  element.style.setProperty("--low", `${100 * toFraction(low)}%`);
  element.style.setProperty("--high", `${100 * toFraction(high)}%`);
  slider.setAttribute("form", form.id);
  slider.addEventListener("input", () => (input.value = getRoundedValue(field, slider.value / slider.max)));
}
alloyPicker?.addEventListener("input", () => setValues(alloys[alloyPicker.value].values));
document.addEventListener("input", renderSettings);
registerPlotClickHandler(selectPoint);
renderSettings();
