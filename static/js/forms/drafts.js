// Keeps the unsent input of every POST form that has a text field and no password field.
// A draft is written to sessionStorage, so that each tab has its own, and to localStorage, which outlives the tab.
// It records the values that the form was rendered with (`baseline`), and is restored automatically only if those are unchanged.

import { createButton, removeSuccessNotices } from "./notices.js";
import { readItem, removeItem, removeItemsSavedBefore, writeItem } from "./storage.js";
import { areSameValues, readRenderedValues, readValues, writeValues } from "./values.js";

const RETENTION_MS = 30 * 24 * 3600 * 1000;
const TEXT_FIELDS = "textarea, input:not([type=hidden], [type=checkbox], [type=radio], [type=range], [type=file], [readonly])";
const states = new WeakMap();

export function hasFormErrors(root) {
  return Boolean(root.querySelector("form :is(.errorlist > li, [aria-invalid=true], .notice[role=alert]), main > .bad[role=alert]"));
}

function getDraftUrl(form) {
  const url = new URL(form.dataset.draftUrl ?? form.getAttribute("action") ?? form.getAttribute("hx-post") ?? "", location);
  return url.pathname + url.search;
}

function loadDraft({ key }) {
  return readItem(sessionStorage, key) ?? readItem(localStorage, key);
}

function removeDraft({ key }, draft) {
  removeItem(sessionStorage, key);
  // localStorage may hold the draft of another tab by now.
  if (draft && readItem(localStorage, key)?.savedAt === draft.savedAt) removeItem(localStorage, key);
}

function showNotice(form, text, ...buttons) {
  const state = states.get(form);
  state.notice?.remove();
  state.notice = Object.assign(document.createElement("div"), { className: "notice info row draft-notice", role: "status" });
  state.notice.append(Object.assign(document.createElement("span"), { textContent: text }), ...buttons);
  form.prepend(state.notice);
}

function saveDraft(form, extraFields = {}) {
  const state = states.get(form);
  const values = readValues(form);
  if (areSameValues(values, state.baseline)) {
    removeDraft(state, state.draft);
    state.draft = null;
    return;
  }
  const { name, selectionEnd } = document.activeElement.form === form ? document.activeElement : {};
  state.draft = { values, baseline: state.baseline, savedAt: Date.now(), focus: { name, selectionEnd }, ...extraFields };
  const isSavedForTab = writeItem(sessionStorage, state.key, state.draft);
  const isSavedForBrowser = writeItem(localStorage, state.key, state.draft);
  if (!isSavedForTab && !isSavedForBrowser) showNotice(form, "This input exceeds the browser's storage quota, so a reload would lose it.");
}

function describeDraft({ savedAt }) {
  return `your unsent draft of ${new Date(savedAt).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" })}`;
}

function discardDraft(form, draft) {
  const state = states.get(form);
  state.notice.remove();
  if (loadDraft(state)?.savedAt === draft?.savedAt) removeDraft(state, draft);
}

function restoreDraft(form, draft) {
  const state = states.get(form);
  const renderedValues = state.baseline;
  writeValues(form, draft.values);
  saveDraft(form, { savedAt: draft.savedAt, focus: draft.focus });
  const discardButton = createButton("Discard the draft", () => {
    writeValues(form, renderedValues);
    discardDraft(form, state.draft);
  });
  showNotice(form, `Restored ${describeDraft(draft)}.`, discardButton);
}

function showDraftPrompt(form, draft, reason) {
  const restoreButton = createButton("Restore the draft", () => restoreDraft(form, draft));
  const discardButton = createButton("Discard the draft", () => discardDraft(form, draft));
  showNotice(form, `${reason}, not ${describeDraft(draft)}.`, restoreButton, discardButton);
}

function restoreFocus(form, { name, selectionEnd }) {
  const control = name && form.elements.namedItem(name);
  if (!control?.setSelectionRange || !Number.isInteger(selectionEnd)) return;
  control.focus();
  control.setSelectionRange(selectionEnd, selectionEnd);
}

function getNavigationType() {
  const signInPath = document.getElementById("request-failures").dataset.signInUrl;
  const { type } = performance.getEntriesByType("navigation")[0];
  return type === "navigate" && document.referrer.startsWith(location.origin + signInPath) ? "sign_in" : type;
}

function trackForm(form, isNewPage) {
  // The browser's own restoring fills only some of the controls, and maxlength truncates pasted text silently.
  form.setAttribute("autocomplete", "off");
  for (const control of form.querySelectorAll("[maxlength]")) control.removeAttribute("maxlength");
  const draftUrl = getDraftUrl(form);
  const state = { key: `draft:${draftUrl}`, baseline: readRenderedValues(form), draft: null };
  states.set(form, state);
  const draft = loadDraft(state);
  if (!draft) return saveDraft(form);
  const isPrefilled = "prefilled" in form.dataset || draftUrl.includes("?");
  const isRejectionPage = draft.wasRejected && (!isNewPage || "postResponse" in document.body.dataset);
  if (isRejectionPage || areSameValues(draft.values, state.baseline)) {
    // The server has rendered the draft itself, with its errors.
    Object.assign(state, { baseline: draft.baseline, draft });
    saveDraft(form);
  } else if (!areSameValues(draft.baseline, state.baseline)) {
    showDraftPrompt(form, draft, "The saved version has changed. The form shows it");
  } else if (!areSameValues(readValues(form), state.baseline)) {
    showDraftPrompt(form, draft, "The form shows what you have just typed");
  } else if (isPrefilled && getNavigationType() === "navigate") {
    showDraftPrompt(form, draft, "The form shows what you opened");
  } else {
    restoreDraft(form, draft);
    if (getNavigationType() === "reload") restoreFocus(form, draft.focus);
  }
}

// `root` is the body of a new page, or an element that htmx has swapped in.
export function trackDrafts(root) {
  if (!document.body.dataset.user) return;
  for (const form of document.querySelectorAll("form:is([method=post], [hx-post]):not(:has([type=password]))")) {
    if (!states.has(form) && form.querySelector(TEXT_FIELDS)) trackForm(form, root === document.body);
  }
}

// The server has responded to the submission of `sentValues`. Input that was typed meanwhile stays a draft.
export function finalizeDraft(form, sentValues, { wasRejected = false } = {}) {
  const state = states.get(form);
  if (!state || !areSameValues(readValues(form), sentValues)) return;
  if (wasRejected) return saveDraft(form, { wasRejected });
  removeDraft(state, state.draft);
  state.notice?.remove();
}

removeItemsSavedBefore(localStorage, Date.now() - RETENTION_MS);
// On the window, so that the form's own listeners have updated its hidden fields.
addEventListener("input", ({ target }) => {
  const form = target.form ?? target.closest("form");
  if (!states.has(form)) return;
  removeSuccessNotices(form);
  saveDraft(form);
});
