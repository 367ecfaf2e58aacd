// Checks and submits the form of any task family. The server validates every change, except of data-unchecked controls.
// A family's own script listens for "form:changed", and for "form:checked", whose detail is the server's reply.

import { getTextEdits, setGeneratedText } from "./experiment-form/experiment-text.js";
import { focusFirstError, showErrors } from "./experiment-form/field-errors.js";
import { showUploadNames } from "./experiment-form/files.js";
import { updateVisibility } from "./experiment-form/visibility.js";
import { getIdempotencyKey, retainKeyUntilUnload, sendAction } from "./forms/actions.js";
import { fetchInBackground } from "./forms/background.js";
import { finalizeDraft } from "./forms/drafts.js";
import { navigateTo, saveAttachment } from "./forms/submission.js";
import { readValues } from "./forms/values.js";

const $ = (id) => document.getElementById(id);
const form = $("experiment");
const [TYPING_DELAY_MS, CLICK_DELAY_MS] = [250, 40];
let checkTimer = null;
let checkController = null;

function buildCheckBody() {
  const body = new FormData(form);
  for (const { name } of form.querySelectorAll("[data-unchecked]")) body.delete(name);
  return body;
}

function showDefaults(defaults = {}) {
  for (const [name, value] of Object.entries(defaults)) {
    const control = form.elements[name];
    if (control?.options) control.options[0].textContent = value ? `default (${value})` : "default";
    else if (control) control.placeholder = value ?? "";
  }
}

function cancelCheck() {
  clearTimeout(checkTimer);
  checkController?.abort();
}

function showCheckResult(reply, values) {
  showErrors(reply.errors);
  $("summary").ariaBusy = "false";
  $("summary").hidden = Boolean(reply.errors);
  if (reply.summary) $("summary").innerHTML = reply.summary;
  if (reply.file) {
    setGeneratedText(reply.file, values);
    showUploadNames(reply.uploads);
  }
  showDefaults(reply.defaults);
  form.dispatchEvent(new CustomEvent("form:checked", { detail: reply }));
}

async function checkSettings() {
  checkController = new AbortController();
  const { signal } = checkController;
  const values = readValues(form);
  const response = await fetchInBackground($("summary"), form.dataset.check, { method: "POST", body: buildCheckBody(), signal });
  const reply = await response?.json().catch(() => null);
  if (reply && !signal.aborted) showCheckResult(reply, values);
}

function scheduleCheck(delayMs) {
  form.dispatchEvent(new Event("form:changed"));
  updateVisibility(form);
  $("summary").ariaBusy = "true";
  cancelCheck();
  checkTimer = setTimeout(checkSettings, delayMs);
}

// A listener of "form:checked" may fill in fields, such as a plan's empty stages, so the check must precede a submission.
async function finishCheck(button) {
  if ($("summary").ariaBusy !== "true") return true;
  cancelCheck();
  const values = readValues(form);
  const response = await sendAction(button, form.dataset.check, buildCheckBody());
  if (!response) {
    scheduleCheck(0);
    return false;
  }
  showCheckResult(await response.json(), values);
  return true;
}

async function sendForm(button, url) {
  if (getTextEdits()) {
    showErrors({ __all__: ["The experiment file below has edits. Apply or discard them first."] });
    $("file").closest("details").open = true;
    $("apply").focus();
    return;
  }
  if (!(await finishCheck(button))) return;
  cancelCheck();
  const sentValues = readValues(form);
  const key = getIdempotencyKey(url);
  const response = await sendAction(button, url, new FormData(form));
  if (!response) return scheduleCheck(0);
  if (response.headers.has("Content-Disposition")) return saveAttachment(response);
  const reply = await response.json();
  showErrors(reply.errors);
  if (reply.errors) return focusFirstError();
  retainKeyUntilUnload(url, key);
  finalizeDraft(form, sentValues);
  navigateTo(reply.url);
}

// On the document, so that the family's listeners on the form have updated its fields.
document.addEventListener("input", ({ target }) => {
  const isSetting = target === form || (form.contains(target) && target.matches("[name]:not([data-unchecked])"));
  if (isSetting) scheduleCheck(target.matches("textarea") || target.type === "text" ? TYPING_DELAY_MS : CLICK_DELAY_MS);
});
form.addEventListener("form:written", () => $("source")?.toggleAttribute("hidden", !form.elements.from.value));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  sendForm($("run"), form.action);
});
$("download").addEventListener("click", () => sendForm($("download"), form.dataset.download));
// The family's script has added its listeners by then.
addEventListener("DOMContentLoaded", () => scheduleCheck(0));
