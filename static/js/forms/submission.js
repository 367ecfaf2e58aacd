// Submits POST forms in the background, so that a failure leaves the page and its input as they are.

import { confirmAction, getIdempotencyKey, isPending, retainKeyUntilUnload, sendAction } from "./actions.js";
import { hasFormErrors, finalizeDraft } from "./drafts.js";
import { getCsrfToken, hasContentType, parseHtml } from "./requests.js";
import { readValues } from "./values.js";

async function isFormPage(response) {
  return hasContentType(response, "html") && Boolean((await parseHtml(response)).querySelector("main form"));
}

export async function saveAttachment(response) {
  const disposition = response.headers.get("Content-Disposition");
  const encodedName = disposition.match(/filename\*=utf-8''(.*)/i)?.[1];
  const download = encodedName ? decodeURIComponent(encodedName) : (disposition.match(/filename="(.*)"/)?.[1] ?? "");
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(await response.blob()), download }).click();
}

export function navigateTo(url) {
  const isSamePage = new URL(url, location).href.split("#")[0] === location.href.split("#")[0];
  location.assign(url);
  // A change of the fragment alone loads nothing.
  if (isSamePage && url.includes("#")) location.reload();
  // The back-forward cache would restore this page as it was before the submission.
  addEventListener("pageshow", () => location.reload(), { once: true });
}

// Only a navigation can display a whole page. The server responds to this duplicate with the stored response.
function showResponsePage(url, body, key) {
  const form = Object.assign(document.createElement("form"), { method: "post", action: url, enctype: "multipart/form-data", hidden: true });
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of body) formData.append(name, value);
    formData.set("csrfmiddlewaretoken", getCsrfToken());
    formData.set("idempotency_key", key);
  });
  document.body.append(form);
  form.submit();
}

async function submitForm(form, button) {
  const url = new URL(button.getAttribute("formaction") ?? form.getAttribute("action") ?? "", location).href.split("#")[0];
  if (isPending(url) || !confirmAction(button)) return;
  const body = new FormData(form, button.form === form ? button : null);
  const sentValues = readValues(form);
  const key = getIdempotencyKey(url);
  const response = await sendAction(button, url, body, { isResult: isFormPage, headers: { Accept: "text/html" } });
  if (!response) return;
  if (response.headers.has("Content-Disposition")) return saveAttachment(response);
  retainKeyUntilUnload(url, key);
  if (response.headers.has("HX-Redirect")) {
    finalizeDraft(form, sentValues);
    navigateTo(response.headers.get("HX-Redirect"));
  } else {
    finalizeDraft(form, sentValues, { wasRejected: hasFormErrors(await parseHtml(response)) });
    showResponsePage(url, body, key);
  }
}

// Turn the history entry of such a POST into a GET of the form's page. Otherwise a reload asks to resubmit,
// and Back shows the browser's error page.
if ("postResponse" in document.body.dataset && document.referrer.startsWith(`${location.origin}/`)) {
  history.replaceState(null, "", document.referrer);
}

// On the window, so that htmx and a form's own script can take the event first.
addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || !form.matches("[method=post]")) return;
  event.preventDefault();
  submitForm(form, event.submitter ?? form);
});

// Enter submits from a text field only, and from no field of a form that starts an experiment.
addEventListener("keydown", (event) => {
  const selector = "[method=post] :is([type=checkbox], [type=radio], [type=range]), [data-explicit-submit] input:not([type=file])";
  if (event.key === "Enter" && event.target.matches(selector)) event.preventDefault();
});
