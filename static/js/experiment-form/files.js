// Loading an experiment file or zip into the form, and attaching reference data.

import { sendAction } from "../forms/actions.js";
import { notifyInput, writeValues } from "../forms/values.js";

const $ = (id) => document.getElementById(id);
const form = $("experiment");
const getAttachmentIds = () => JSON.parse(form.elements.attachments.value || "{}");
let uploadNames = [];

// Return the server's reply, or null after showing its errors in `errorElement` or navigating to another family's form.
export async function postFile(button, body, errorElement) {
  const reply = await (await sendAction(button, button.dataset.url, body))?.json();
  errorElement.textContent = Object.values(reply?.errors ?? {}).flat().join("\n");
  errorElement.hidden = !reply?.errors;
  if (reply?.url) location.assign(reply.url);
  return !reply || reply.errors || reply.url ? null : reply;
}

export function addAttachments(idsByName) {
  form.elements.attachments.value = JSON.stringify({ ...getAttachmentIds(), ...idsByName });
}

export function showUploadNames(names) {
  uploadNames = names;
  const attachedNames = names.filter((name) => Object.hasOwn(getAttachmentIds(), name));
  $("uploads").hidden = !names.length;
  $("upload-names").textContent = names.join(", ");
  $("attached").textContent = attachedNames.length ? `Attached: ${attachedNames.join(", ")}.` : "";
}

$("load").addEventListener("change", async ({ target: input }) => {
  const files = [...input.files];
  input.value = "";
  const experimentFile = files.find(({ name }) => /\.toml$/i.test(name)) ?? files.find(({ name }) => /\.zip$/i.test(name)) ?? files[0];
  if (!experimentFile) return;
  const body = new FormData();
  for (const file of files) body.append(file === experimentFile ? "file" : "uploads", file);
  const reply = await postFile(input, body, $("load-errors"));
  if (reply) writeValues(form, { ...reply.values, text_edits: [""] });
});

// Until they are stored, the files stay in the input and are sent with the form.
$("id_uploads").addEventListener("change", async ({ target: input }) => {
  if (!input.files.length) return;
  const body = new FormData();
  for (const file of input.files) body.append("uploads", file);
  for (const name of uploadNames) body.append("upload_names", name);
  const reply = await postFile(input, body, $("upload-errors"));
  if (!reply) return;
  input.value = "";
  addAttachments(reply.attachments);
  notifyInput(form);
});
