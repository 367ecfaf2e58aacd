// The equation form's lists of choices, plan builder and stage preview.

import { copyInputToField, refreshChoices, setDefaultBank, showChoices } from "./equation-form/choices.js";
import { connectSavedPlans } from "./equation-form/saved-plans.js";
import { createTimeline } from "./equation-form/timeline.js";
import { notifyInput } from "./forms/values.js";

const $ = (id) => document.getElementById(id);
const form = $("experiment");
const fields = form.elements;
const timeline = createTimeline(fields.plan);
const PREVIEW_FIELD_NAMES = /^(kind|tasks|recipe|seeds|plan|training\..*)$/;

function updatePreview() {
  if (fields.kind.value !== "train") return;
  const parameters = [...new FormData(form)].filter(([name, value]) => value && PREVIEW_FIELD_NAMES.test(name));
  const url = `${$("preview").dataset.url}?${new URLSearchParams(parameters)}`;
  if (url !== $("preview").dataset.figure) $("preview").dataset.figure = url;
}

function setEntries(name, entries) {
  fields[name].value = JSON.stringify(entries);
  notifyInput(form);
}

form.addEventListener("input", ({ target }) => {
  if (target.dataset.list) copyInputToField(target);
  if (target.name === "kind" && target.value === "compare") refreshChoices();
});
form.addEventListener("form:changed", () => {
  showChoices();
  updatePreview();
});
form.addEventListener("form:checked", ({ detail: { errors, bank, plan, steps } }) => {
  if (errors) return;
  setDefaultBank(bank);
  showChoices();
  timeline.setRecipe({ plan, stepCount: steps });
});
form.addEventListener("form:written", () => {
  timeline.readField();
  refreshChoices({ keepUnchecked: false });
});
$("suite").addEventListener("click", () => setEntries("tasks", [...form.querySelectorAll("[data-suite]")].map((tile) => JSON.parse(tile.value))));
$("default-bank").addEventListener("click", () => setEntries("search.bank", null));
// Another tab may have saved a task or a plan.
document.addEventListener("visibilitychange", () => document.hidden || refreshChoices());
connectSavedPlans(timeline);
