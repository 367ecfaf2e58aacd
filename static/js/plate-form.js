// The plate form's table of alloys, and its data-fill buttons, which set fields.

import { fetchInBackground } from "./forms/background.js";
import { notifyInput } from "./forms/values.js";
import "./plate-form/mixture-builder.js";

const $ = (id) => document.getElementById(id);
const form = $("experiment");
const tableBody = $("alloys").tBodies[0];
const alloyMenu = $("add-alloy");
const createRow = () => $("blank-row").content.firstElementChild.cloneNode(true);

function addRow(values = {}) {
  const row = tableBody.appendChild(createRow());
  for (const input of row.querySelectorAll("input")) input.value = values[input.name.split(".")[1]] ?? "";
  notifyInput(form);
  return row;
}

$("add-row").addEventListener("click", () => addRow().querySelector("input").focus());
alloyMenu.addEventListener("change", () => {
  if (alloyMenu.value) addRow(JSON.parse(alloyMenu.value));
  alloyMenu.value = "";
});
// The library may have been changed in another tab.
document.addEventListener("visibilitychange", async () => {
  if (document.hidden) return;
  const response = await fetchInBackground(alloyMenu, alloyMenu.dataset.optionsUrl);
  if (response) alloyMenu.innerHTML = await response.text();
});
form.addEventListener("click", ({ target }) => {
  if ("remove" in target.dataset) {
    target.closest("tr").remove();
    alloyMenu.focus({ preventScroll: true });
    notifyInput(form);
  }
  if (target.dataset.fill) {
    for (const [name, value] of Object.entries(JSON.parse(target.dataset.fill))) form.elements[name].value = value;
    notifyInput(form);
  }
});
form.addEventListener("form:before-write", ({ detail: values }) => {
  // Only the values of the whole form include "from". There, no alloy names means an empty table.
  const names = values["materials.name"] ?? ("from" in values ? [] : null);
  if (names) tableBody.replaceChildren(...names.map(createRow));
});
form.addEventListener("form:checked", ({ detail: { beam_exit_notice: html } }) => {
  Object.assign($("beam-exit-notice"), { innerHTML: html, hidden: !html });
});
