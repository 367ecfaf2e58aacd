// The lists of tasks, methods and rules. Each input's value is a JSON entry of a hidden list field.

import { updateVisibility } from "../experiment-form/visibility.js";
import { fetchInBackground } from "../forms/background.js";
import { parseHtml } from "../forms/requests.js";
import { notifyInput } from "../forms/values.js";

const $ = (id) => document.getElementById(id);
const form = $("experiment");
const fields = form.elements;
const LIST_IDS = ["task-tiles", "method-groups", "saved-plans"];
const getEntries = (name) => JSON.parse(fields[name].value || "null");
const getInputs = (name) => [...form.querySelectorAll(`[data-list="${name}"]`)];
const isSameEntry = (first, second) => JSON.stringify(first) === JSON.stringify(second);
let defaultBank = [];
let refreshController = null;

export function setDefaultBank(bank) {
  defaultBank = bank;
}

export function setEntry(name, entry, isSelected) {
  const others = (getEntries(name) ?? defaultBank).filter((other) => !isSameEntry(other, entry));
  fields[name].value = JSON.stringify(isSelected ? [...others, entry] : others);
}

export function copyInputToField(input) {
  if (input.type === "radio") fields[input.dataset.list].value = "[]";
  setEntry(input.dataset.list, JSON.parse(input.value), input.checked);
  notifyInput(form);
}

export function showChoices() {
  const isComparison = fields.kind.value === "compare";
  for (const tile of getInputs("tasks")) tile.type = isComparison ? "checkbox" : "radio";
  const entriesByName = {
    tasks: getEntries("tasks").slice(0, isComparison ? undefined : 1),
    methods: getEntries("methods"),
    "search.bank": getEntries("search.bank") ?? defaultBank,
  };
  for (const [name, entries] of Object.entries(entriesByName)) {
    for (const input of getInputs(name)) input.checked = entries.some((entry) => isSameEntry(entry, JSON.parse(input.value)));
  }
  $("default-bank").hidden = !getEntries("search.bank");
  const tiles = getInputs("tasks").filter((tile) => tile.checked).map((tile) => tile.parentElement);
  $("task-summary").textContent = tiles.length === 1 ? `${tiles[0].lastElementChild.textContent}: ${tiles[0].title}` : `${tiles.length} tasks.`;
}

function serializeList(list) {
  const values = [...list.querySelectorAll("input, [data-plan]")].map((element) => element.dataset.plan ?? element.value);
  return JSON.stringify([list.textContent.trim(), values]);
}

// Fetch the saved tasks and plans again. `keepUnchecked` also keeps the experiment's own entries that are not checked.
export async function refreshChoices({ keepUnchecked = true } = {}) {
  refreshController?.abort();
  refreshController = new AbortController();
  const body = new FormData();
  for (const name of ["tasks", "methods"]) {
    const listedInputs = keepUnchecked ? getInputs(name).filter((input) => !("saved" in input.dataset)) : [];
    const entries = [...listedInputs.map((input) => JSON.parse(input.value)), ...getEntries(name)];
    body.set(name, `[${[...new Set(entries.map((entry) => JSON.stringify(entry)))]}]`);
  }
  const response = await fetchInBackground($("method-groups"), $("task-tiles").dataset.url, { method: "POST", body, signal: refreshController.signal });
  if (!response) return;
  const page = await parseHtml(response);
  for (const id of LIST_IDS) {
    // An unchanged list stays, and with it the focus and a click in progress.
    if (serializeList($(id)) !== serializeList(page.getElementById(id))) $(id).replaceChildren(...page.getElementById(id).childNodes);
  }
  showChoices();
  updateVisibility(form);
}
