// Shows only the parts of the form that apply. Besides experiment kinds, data-kinds may list "training" (every kind
// but "reference") and "searching" (a control is checked whose data-searches is the selected kind).

export function updateVisibility(form) {
  const kind = form.elements.kind.value;
  const activeStates = [kind];
  if (kind !== "reference") activeStates.push("training");
  if (form.querySelector(`[data-searches="${kind}"]:checked`)) activeStates.push("searching");
  for (const element of form.querySelectorAll("[data-kinds]")) element.hidden = !element.dataset.kinds.split(" ").some((state) => activeStates.includes(state));
  for (const element of form.querySelectorAll("[data-recipe]")) element.hidden = element.dataset.recipe !== form.elements.recipe.value;
}
