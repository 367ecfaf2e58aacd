// Shared form behaviour: a slider shows its value, and a data-in-url form keeps its state in the query string.
// The modules in forms/ add drafts, idempotent submission and failure notices.

import { trackDrafts } from "./forms/drafts.js";
import "./forms/htmx-requests.js";
import "./forms/submission.js";

function showSliderValue(slider) {
  const output = slider.closest(".slider")?.querySelector("output");
  if (!output) return;
  const label = slider.dataset.labels?.split("|")[slider.value] ?? `${slider.value} ${output.dataset.unit ?? ""}`.trim();
  output.value = slider.ariaValueText = label;
}

function saveToUrl(form) {
  const url = new URL(location);
  for (const control of form.elements) url.searchParams.delete(control.name);
  for (const [name, value] of new FormData(form)) url.searchParams.append(name, value);
  history.replaceState(history.state, "", url);
}

function restoreFromUrl(form) {
  const query = new URLSearchParams(location.search);
  for (const control of form.elements) {
    const values = query.getAll(control.name);
    if (!values.length) continue;
    if (["radio", "checkbox"].includes(control.type)) control.checked = values.includes(control.value);
    else if (!control.options || [...control.options].some((option) => option.value === values[0])) control.value = values[0];
  }
}

function initializeForms(root) {
  root.querySelectorAll("form[data-in-url]").forEach(restoreFromUrl);
  root.querySelectorAll(".slider input[type=range]").forEach(showSliderValue);
}

initializeForms(document);
htmx.onLoad(initializeForms);
htmx.onLoad(trackDrafts);
document.addEventListener("input", ({ target }) => target.type === "range" && showSliderValue(target));
document.addEventListener("change", ({ target }) => target.form?.matches("[data-in-url]") && saveToUrl(target.form));
