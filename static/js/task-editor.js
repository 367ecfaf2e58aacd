// The task editor. The server parses the task; this shows the applicable faces and uploads files.

import { sendAction } from "./forms/actions.js";
import { notifyInput } from "./forms/values.js";

const form = document.getElementById("task");
const fields = form.elements;
const [preview, figure, upload, uploadError] = ["task-preview", "task-figure", "upload", "upload-error"].map((id) => document.getElementById(id));
const AXES = ["x", "y", "z", "t"];
const getFieldContainer = (name) => form.querySelector(`[data-field="${name}"]`);

function showFaces() {
  const usedAxes = AXES.filter((axis) => fields[axis].checked);
  const nonPeriodicAxes = usedAxes.filter((axis) => !fields[`${axis}-periodic`]?.checked);
  for (const axis of AXES) {
    for (const part of ["low", "high", "unit"]) fields[`${axis}-${part}`].classList.toggle("unused", !usedAxes.includes(axis));
    for (const end of ["low", "high"]) {
      const face = getFieldContainer(`on-${axis}-${end}`);
      face.hidden = !nonPeriodicAxes.includes(axis) || (axis === "t" && end === "high" && usedAxes.length > 1);
      const position = fields[`${axis}-${end}`].value.trim();
      face.querySelector("label").textContent = position ? `${axis} = ${position}` : `${end === "low" ? "Start" : "End"} of ${axis}`;
      if (axis !== "t") face.querySelector("textarea").placeholder = fields.boundary.value.trim() && "as on every other face";
    }
  }
  getFieldContainer("boundary").hidden = nonPeriodicAxes.every((axis) => axis === "t");
}

function showValidationResult() {
  for (const list of form.querySelectorAll("[data-location]")) {
    const field = fields[list.dataset.location];
    field?.setAttribute("aria-invalid", list.children.length > 0);
    field?.setAttribute("aria-errormessage", list.id);
  }
  const { figureUrl } = document.getElementById("task-status").dataset;
  figure.classList.toggle("stale", !figureUrl);
  if (figureUrl && figureUrl !== figure.dataset.figure) {
    figure.hidden = false;
    figure.dataset.figure = figureUrl;
  }
}

function setFileId(id) {
  fields.file.value = id;
  document.getElementById("mapping").replaceChildren();
  notifyInput(fields.file);
}

async function uploadFile(file) {
  if (file.size > upload.dataset.maxBytes) return { error: `${file.name} exceeds the limit of ${upload.dataset.maxBytes / 1e6} MB.` };
  const body = new FormData();
  body.append("upload", file);
  const response = await sendAction(upload, upload.dataset.url, body);
  return response ? response.json() : {};
}

upload.addEventListener("change", async () => {
  if (!upload.files.length) return;
  // Saving now would save the task without its file.
  const blockedControls = [upload, ...form.querySelectorAll("button[name=then]")];
  blockedControls.forEach((control) => (control.disabled = true));
  const { id, error } = await uploadFile(upload.files[0]);
  blockedControls.forEach((control) => (control.disabled = false));
  upload.value = "";
  uploadError.textContent = error ?? "";
  if (id) setFileId(id);
});

form.addEventListener("input", ({ target }) => {
  const axis = target.getAttribute("name")?.match(/^([xyzt])-(low|high|unit|periodic)$/)?.[1];
  if (axis) fields[axis].checked = true;
  if (target === upload) return;
  showFaces();
  htmx.trigger(preview, "edited");
});

// The server renders the file's mapping. Until its next preview, hidden fields hold the mapping's values.
form.addEventListener("form:before-write", ({ detail: values }) => {
  const mapping = document.getElementById("mapping");
  mapping.replaceChildren();
  const missingNames = Object.keys(values).filter((name) => name !== "signature" && !fields.namedItem(name));
  mapping.append(...missingNames.map((name) => Object.assign(document.createElement("input"), { type: "hidden", name })));
});

document.addEventListener("click", ({ target }) => {
  if (target.id === "remove-file") setFileId("");
  if (target.dataset.equation) {
    fields.equation.value = target.dataset.equation;
    fields.equation.focus();
    notifyInput(fields.equation);
  }
});

preview.addEventListener("htmx:after:swap", showValidationResult);
showFaces();
showValidationResult();
form.querySelector('[aria-invalid="true"]')?.focus();
