// Shows each error beside its field, and a summary beside the run button.
// An error's key is a field name, or name[index] for one of several equally named controls, such as a table's cell.

import { openEnclosingDetails } from "../forms/values.js";

const form = document.getElementById("experiment");
const errorSummary = document.getElementById("error-summary");
const createElement = (tagName, properties) => Object.assign(document.createElement(tagName), properties);
let renderedErrorsJson = null;

function findControl(key) {
  const [, name, index = 0] = key.match(/^(.*?)(?:\[(\d+)\])?$/);
  // Django appends a suffix to the names of a MultiWidget's controls.
  return form.querySelectorAll(`[name="${name}"]`)[index] ?? form.querySelector(`[name^="${name}_"]`);
}

function findContainer(key) {
  return form.querySelector(`[data-field="${key}"]`) ?? findControl(key)?.closest("td, .field");
}

export function getFieldLabel(key) {
  const container = findContainer(key);
  return container?.dataset.label ?? container?.querySelector("label, legend")?.textContent.trim() ?? findControl(key)?.ariaLabel ?? "";
}

function showFieldErrors(key, messages) {
  const container = findContainer(key);
  if (!container) return null;
  const list = createElement("ul", { className: "errorlist", id: `errors-${key}`, ariaLive: "polite" });
  list.append(...messages.map((textContent) => createElement("li", { textContent })));
  container.insertBefore(list, container.querySelector(":scope > .help[id$=_helptext]"));
  findControl(key)?.setAttribute("aria-invalid", "true");
  findControl(key)?.setAttribute("aria-errormessage", list.id);
  return list;
}

function focusError(list) {
  openEnclosingDetails(list);
  list.scrollIntoView({ block: "center" });
  form.querySelector(`[aria-errormessage="${list.id}"]`)?.focus({ preventScroll: true });
}

function createSummaryItem(key, messages, list) {
  const item = createElement("p", { textContent: messages.join(" ") });
  if (!list) return item;
  const link = createElement("a", { href: `#${list.id}`, textContent: getFieldLabel(key) });
  link.addEventListener("click", (event) => {
    event.preventDefault();
    focusError(list);
  });
  item.prepend(link, ": ");
  return item;
}

export function showErrors(errors = {}) {
  // Rendering equal errors again would make a screen reader announce them again.
  if (renderedErrorsJson === JSON.stringify(errors)) return;
  renderedErrorsJson = JSON.stringify(errors);
  for (const list of form.querySelectorAll("ul.errorlist")) list.remove();
  for (const control of form.querySelectorAll("[name][aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-errormessage");
  }
  errorSummary.replaceChildren();
  for (const [key, messages] of Object.entries(errors)) {
    const list = showFieldErrors(key, messages);
    // A table reports its cells' errors once, under its own name.
    if (!key.endsWith("]")) errorSummary.append(createSummaryItem(key, messages, list));
  }
  errorSummary.hidden = !errorSummary.children.length;
}

export function focusFirstError() {
  const list = form.querySelector("ul.errorlist");
  if (list) focusError(list);
}

// Writing may replace the controls that showed the errors.
form.addEventListener("form:written", () => showErrors());
