// The experiment as editable TOML. Applying it changes only the fields whose keys were edited.
// Unapplied edits are kept in the hidden field text_edits, so that the form's draft includes them.

import { isSameValue, notifyInput, readValues, writeValues } from "../forms/values.js";
import { getFieldLabel } from "./field-errors.js";
import { addAttachments, postFile } from "./files.js";

const $ = (id) => document.getElementById(id);
const form = $("experiment");
const textarea = $("file");
const MAX_QUOTED_LENGTH = 80;
// The server's latest text, and the form's values that it describes.
let generated = { text: "", values: {} };

export function getTextEdits() {
  return JSON.parse(form.elements.text_edits.value || "null");
}

function setTextEdits(edits) {
  form.elements.text_edits.value = edits ? JSON.stringify(edits) : "";
}

function showText() {
  const text = getTextEdits()?.text ?? generated.text;
  if (textarea.value !== text) textarea.value = text;
}

export function setGeneratedText(text, { text_edits, ...values }) {
  generated = { text, values };
  showText();
}

function describeConflict(name, formValue, textValue) {
  const quoteValue = (value) => `“${value.join().slice(0, MAX_QUOTED_LENGTH)}”`;
  return `${getFieldLabel(name) || name} is ${quoteValue(formValue)} in the form and ${quoteValue(textValue)} in the text.`;
}

// Return whether the form has changed any of these fields too. The next press then takes the text's values.
function reportConflicts(edits, textValues) {
  const formValues = readValues(form);
  const names = Object.keys(textValues).filter((name) => {
    const wasChanged = name in edits.original.values && !isSameValue(formValues[name], edits.original.values[name]);
    return wasChanged && !isSameValue(formValues[name], textValues[name]);
  });
  if (!names.length) return false;
  const lines = names.map((name) => describeConflict(name, formValues[name], textValues[name]));
  $("file-errors").textContent = [...lines, "Apply again to take the text's, or discard your edits to keep the form's."].join("\n");
  $("file-errors").hidden = false;
  for (const name of names) edits.original.values[name] = formValues[name];
  setTextEdits(edits);
  return true;
}

textarea.addEventListener("input", () => {
  const original = getTextEdits()?.original ?? generated;
  setTextEdits(textarea.value === original.text ? null : { original, text: textarea.value });
  showText();
});

$("apply").addEventListener("click", async () => {
  const edits = getTextEdits();
  if (!edits) return;
  const body = new FormData();
  body.set("original_text", edits.original.text);
  body.set("edited_text", edits.text);
  if (edits.original.values.tasks) body.set("tasks", edits.original.values.tasks[0]);
  const reply = await postFile($("apply"), body, $("file-errors"));
  // Text that was typed during the request must not be replaced.
  if (!reply || textarea.value !== edits.text || reportConflicts(edits, reply.values)) return;
  addAttachments(reply.attachments);
  generated = { text: edits.text, values: {} };
  writeValues(form, { ...reply.values, text_edits: [""] });
});

$("revert").addEventListener("click", () => {
  setTextEdits(null);
  showText();
  $("file-errors").hidden = true;
  notifyInput(form);
});

form.addEventListener("form:written", showText);
