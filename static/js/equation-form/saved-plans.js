// Saving, opening and deleting named plans.

import { confirmAction, sendAction } from "../forms/actions.js";
import { notifyInput } from "../forms/values.js";
import { refreshChoices, setEntry } from "./choices.js";

const $ = (id) => document.getElementById(id);

async function savePlan(steps) {
  const nameInput = $("plan-name");
  const name = nameInput.value;
  const response = await sendAction($("save"), $("save").dataset.url, new URLSearchParams({ name, plan: JSON.stringify(steps) }));
  if (!response) return;
  const { errors = [] } = await response.json();
  $("save-error").textContent = errors.join(" ");
  nameInput.ariaInvalid = errors.length ? "true" : null;
  if (errors.length) return;
  if (nameInput.value === name) nameInput.value = "";
  notifyInput(nameInput);
  await refreshChoices();
}

async function deletePlan(button) {
  if (!confirmAction(button) || !(await sendAction(button, button.dataset.deleteUrl, new URLSearchParams()))) return;
  const openButton = button.parentElement.querySelector("[data-plan]");
  setEntry("methods", { label: openButton.textContent, plan: JSON.parse(openButton.dataset.plan) }, false);
  notifyInput(button.form);
  await refreshChoices();
}

export function connectSavedPlans(timeline) {
  $("saved").addEventListener("click", ({ target }) => {
    if (target.id === "save") savePlan(timeline.getSteps());
    if (target.dataset.deleteUrl) deletePlan(target);
    if (target.dataset.plan) timeline.openPlan(JSON.parse(target.dataset.plan), target.textContent);
  });
  $("plan-name").addEventListener("keydown", ({ key }) => key === "Enter" && savePlan(timeline.getSteps()));
}
