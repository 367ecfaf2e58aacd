// A form's state as an object that maps each control name to its list of values.

const UNSAVED_TYPES = ["password", "file", "submit", "button", "reset", "fieldset", "output"];
const isCheckable = (control) => ["checkbox", "radio"].includes(control.type);

function getControlsByName(form) {
  const controls = [...form.elements].filter(({ name, type }) => name && name !== "csrfmiddlewaretoken" && !UNSAVED_TYPES.includes(type));
  return Map.groupBy(controls, ({ name }) => name);
}

function readControl(control) {
  if (isCheckable(control)) return control.checked ? [control.value] : [];
  return control.options ? [...control.selectedOptions].map(({ value }) => value) : [control.value];
}

// Text that was typed before this script loaded is not part of what the server rendered.
function readRenderedControl(control) {
  return ["text", "textarea", "number"].includes(control.type) ? [control.defaultValue] : readControl(control);
}

export function readRenderedValues(form) {
  return readValues(form, readRenderedControl);
}

export function readValues(form, read = readControl) {
  const entries = [...getControlsByName(form)].map(([name, controls]) => {
    const values = controls.flatMap((control) => read(control));
    return [name, isCheckable(controls[0]) ? values.sort() : values];
  });
  return Object.fromEntries(entries);
}

export function isSameValue(first = [], second = []) {
  return JSON.stringify(first) === JSON.stringify(second);
}

export function areSameValues(first, second) {
  return Object.keys({ ...first, ...second }).every((name) => isSameValue(first[name], second[name]));
}

export function openEnclosingDetails(element) {
  for (let details = element.closest("details"); details; details = details.parentElement.closest("details")) details.open = true;
}

// A form whose controls vary, such as the rows of a table, creates them on "form:before-write".
// One that mirrors its controls in other widgets updates those on "form:written".
export function writeValues(form, values) {
  const previousValues = readValues(form);
  form.dispatchEvent(new CustomEvent("form:before-write", { detail: values }));
  for (const [name, controls] of getControlsByName(form)) {
    if (!Object.hasOwn(values, name)) continue;
    if (!isSameValue(previousValues[name], values[name])) openEnclosingDetails(controls[0]);
    for (const [index, control] of controls.entries()) {
      if (isCheckable(control)) control.checked = values[name].includes(control.value);
      else if (control.multiple) for (const option of control.options) option.selected = values[name].includes(option.value);
      else control.value = values[name][index] ?? "";
    }
  }
  form.dispatchEvent(new CustomEvent("form:written", { detail: values }));
  notifyInput(form);
}

// Call it after a script has changed a control, to update the previews and the draft.
export function notifyInput(element) {
  element.dispatchEvent(new Event("input", { bubbles: true }));
}
