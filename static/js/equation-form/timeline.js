// The plan builder's timeline. It maintains the form's `plan` field, in the experiment file's format.
// An empty stage takes the step of the recipe's plan. The field is null if every stage is empty.

import { notifyInput } from "../forms/values.js";

const KEEP = "keep";
const [MIN_STAGES, DEFAULT_STAGES, MAX_STAGES] = [2, 3, 4];
const $ = (id) => document.getElementById(id);
const getRules = (step) => (step ? step.blend ?? [step] : []);

export function createTimeline(field) {
  const getCard = (rule) => $("palette").querySelector(`[data-rule="${rule}"]`);
  const getTitle = (rule) => getCard(rule).querySelector("strong").textContent;
  const isDiagnostic = (step) => typeof step === "string" && getCard(step).dataset.kind === "diagnostic";
  const parseField = () => JSON.parse(field.value || "null");
  let steps = parseField() ?? Array(DEFAULT_STAGES).fill(null);
  let recipe = { plan: ["uniform"], stepCount: 0 };
  let selectedCard = null;

  const getRecipeStep = (stage) => recipe.plan[Math.min(stage, recipe.plan.length - 1)];
  const getSteps = () => steps.map((step, stage) => step ?? getRecipeStep(stage));

  function writeField() {
    const value = JSON.stringify(steps.some(Boolean) || steps.length !== DEFAULT_STAGES ? getSteps() : null);
    if (value === JSON.stringify(parseField())) return;
    field.value = value;
    notifyInput(field);
  }

  function commitChange(message) {
    $("announcement").textContent = message;
    renderTimeline();
    writeField();
  }

  function validateRule(rule, stage) {
    if (rule === KEEP && stage === 0) return "The first stage has no points to keep. Start with a rule.";
    return getRules(steps[stage]).includes(rule) ? `${getTitle(rule)} is already in stage ${stage + 1}.` : "";
  }

  // A diagnostic runs every stage after the first, so it is added and removed as a whole.
  function removeDiagnostic() {
    steps = steps.map((step) => (isDiagnostic(step) ? null : step));
  }

  function addRule(rule, stage, sourceStage) {
    const errorMessage = validateRule(rule, stage);
    if (errorMessage) return commitChange(errorMessage);
    if (sourceStage !== undefined) removeRule(rule, sourceStage);
    if (isDiagnostic(rule)) {
      steps.fill(rule);
      return commitChange(`${getTitle(rule)} chooses among the rules itself, so it takes every stage.`);
    }
    if (stage > 0) removeDiagnostic();
    const [firstRule] = getRules(steps[stage]);
    if (stage > 0 && firstRule && firstRule !== KEEP && rule !== KEEP) {
      steps[stage] = { blend: [firstRule, rule], weight: steps[stage].weight ?? 0.5 };
      return commitChange(`Stage ${stage + 1} blends ${getTitle(firstRule)} with ${getTitle(rule)}.`);
    }
    steps[stage] = rule;
    const explanation = stage === 0 && firstRule ? " A blend needs a trained network, so the first stage takes one rule." : "";
    commitChange(`Stage ${stage + 1} is now ${getTitle(rule)}.${explanation}`);
  }

  function removeRule(rule, stage) {
    if (isDiagnostic(rule)) removeDiagnostic();
    else steps[stage] = getRules(steps[stage]).find((other) => other !== rule) ?? null;
  }

  function toggleCard(card) {
    selectedCard = card === selectedCard ? null : card;
    for (const other of $("palette").children) other.ariaPressed = String(other === selectedCard);
    renderTimeline();
  }

  function createStageCard(rule, stage) {
    const card = Object.assign(document.createElement("div"), { className: "rule-card draggable" });
    card.style.cssText = getCard(rule).style.cssText;
    Object.assign(card.dataset, { rule, stage });
    const removeButton = Object.assign(document.createElement("button"), { type: "button", className: "small quiet", textContent: "✕" });
    removeButton.ariaLabel = `Remove ${getTitle(rule)} from stage ${stage + 1}`;
    removeButton.addEventListener("click", () => {
      removeRule(rule, stage);
      commitChange(`${getTitle(rule)} was removed from stage ${stage + 1}.`);
      $("timeline").focus();
    });
    card.append(getCard(rule).querySelector("strong").cloneNode(true), removeButton);
    return card;
  }

  function showWeightSlider(label, step, stage) {
    const [name, slider, output] = label.children;
    label.hidden = false;
    name.textContent = getTitle(step.blend[0]);
    slider.ariaLabel = `Share of ${name.textContent} in stage ${stage + 1}`;
    slider.value = 100 * step.weight;
    output.value = `${+(100 * step.weight).toFixed(4)} %`;
    slider.addEventListener("input", () => {
      step.weight = slider.value / 100;
      writeField();
    });
  }

  function createStageItem(step, stage) {
    const item = $("stage").content.firstElementChild.cloneNode(true);
    const [heading, zone, slider, button] = item.children;
    heading.firstElementChild.textContent = `Stage ${stage + 1}`;
    zone.append(...getRules(step).map((rule) => createStageCard(rule, stage)));
    if (step?.blend) showWeightSlider(slider, step, stage);
    Object.assign(button, { hidden: !selectedCard, textContent: selectedCard ? `Put ${getTitle(selectedCard.dataset.rule)} in stage ${stage + 1}` : "" });
    button.addEventListener("click", () => {
      const card = selectedCard;
      toggleCard(null);
      addRule(card.dataset.rule, stage);
      card.focus({ preventScroll: true });
    });
    Sortable.create(zone, {
      ...dragOptions, group: "rules",
      // Sortable still holds the elements that a new timeline would replace.
      onAdd: ({ item: { dataset } }) => setTimeout(addRule, 0, dataset.rule, stage, dataset.stage && Number(dataset.stage)),
    });
    return item;
  }

  function updateStageHints() {
    const getStartStep = (stage) => Math.floor((recipe.stepCount * stage) / steps.length);
    [...$("stages").children].forEach((item, stage) => {
      const step = steps[stage];
      const isBlendable = stage > 0 && typeof step === "string" && step !== KEEP && !isDiagnostic(step);
      const fallback = `Drop a rule here. Until then: ${getRules(getRecipeStep(stage)).map(getTitle).join(" + ")}`;
      item.querySelector(".drop-zone").dataset.hint = step ? (isBlendable ? "Drop a second rule to blend" : "") : fallback;
      item.querySelector("h3 .help").textContent = recipe.stepCount ? `steps ${getStartStep(stage)} to ${getStartStep(stage + 1)}` : "";
    });
  }

  function renderTimeline() {
    for (const zone of $("stages").querySelectorAll(".drop-zone")) Sortable.get(zone).destroy();
    $("stages").replaceChildren(...steps.map(createStageItem));
    $("timeline").style.setProperty("--stages", steps.length);
    $("timeline").classList.toggle("awaiting", Boolean(selectedCard));
    $("remove-stage").disabled = steps.length <= MIN_STAGES;
    $("add-stage").disabled = steps.length >= MAX_STAGES;
    updateStageHints();
  }

  function resizePlan(newSteps) {
    steps = newSteps;
    commitChange(`The plan has ${steps.length} stages.`);
    if (document.activeElement.disabled) $("timeline").focus();
  }

  const dragOptions = {
    sort: false, delay: 150, delayOnTouchOnly: true,
    onStart: () => $("timeline").classList.add("awaiting"),
    onEnd: () => $("timeline").classList.remove("awaiting"),
  };
  Sortable.create($("palette"), { ...dragOptions, group: { name: "rules", pull: "clone", put: false } });

  $("palette").addEventListener("click", ({ target }) => target.closest("[data-rule]") && toggleCard(target.closest("[data-rule]")));
  $("palette").addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (Number(key) >= 1 && Number(key) <= steps.length) addRule(target.dataset.rule, key - 1);
    else if (key === "Enter" || key === " ") {
      toggleCard(target);
      if (selectedCard) $("stages").querySelector(".place").focus();
    } else return;
    event.preventDefault();
  });
  field.form.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape" || !selectedCard) return;
    selectedCard.focus();
    toggleCard(null);
  });
  $("add-stage").addEventListener("click", () => resizePlan([...steps, isDiagnostic(steps.at(-1)) ? steps.at(-1) : null]));
  $("remove-stage").addEventListener("click", () => resizePlan(steps.slice(0, -1)));
  $("clear").addEventListener("click", () => {
    steps = Array(DEFAULT_STAGES).fill(null);
    commitChange("The plan is the recipe's own.");
  });

  renderTimeline();
  return {
    getSteps,
    openPlan(savedSteps, name) {
      steps = savedSteps;
      commitChange(`Opened “${name}”.`);
    },
    readField() {
      steps = parseField() ?? Array(DEFAULT_STAGES).fill(null);
      renderTimeline();
    },
    setRecipe(newRecipe) {
      recipe = newRecipe;
      updateStageHints();
      writeField();
    },
  };
}
