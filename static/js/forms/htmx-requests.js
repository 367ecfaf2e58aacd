// Routes htmx's requests through actions.js and background.js.

import { confirmAction, isPending, sendAction } from "./actions.js";
import { fetchInBackground } from "./background.js";
import { hasFormErrors, finalizeDraft } from "./drafts.js";
import { parseHtml } from "./requests.js";
import { readValues } from "./values.js";

const POLL_TIMEOUT_MS = 15_000;
const TYPING_PAUSE_MS = 2500;
let lastInputTime = -Infinity;

// htmx drops an aborted request without a swap. The failure has been shown already.
function requireResponse(response) {
  if (!response) throw new DOMException("The request failed.", "AbortError");
  return response;
}

function configureAction(event, context) {
  const source = context.sourceElement;
  const button = context.request.submitter ?? source;
  if (isPending(context.request.action) || (!context.confirm && !confirmAction(button))) return event.preventDefault();
  const sentValues = source.matches("form") ? readValues(source) : null;
  context.fetch = async (url, { body, headers, signal }) => {
    const response = requireResponse(await sendAction(button, url, body, { headers, signal }));
    if (sentValues) finalizeDraft(source, sentValues, { wasRejected: hasFormErrors(await parseHtml(response)) });
    return response;
  };
}

function configureRefresh(context) {
  const timeoutMs = context.sourceEvent.type === "every" ? POLL_TIMEOUT_MS : undefined;
  context.fetch = async (url, { method, body, headers, signal }) => {
    return requireResponse(await fetchInBackground(context.target, url, { method, body, headers, signal, timeoutMs }));
  };
}

// On the window, so that a page's own listeners have configured the request.
addEventListener("htmx:config:request", (event) => {
  const context = event.detail.ctx;
  const isAction = context.request.method === "POST" && ["click", "submit"].includes(context.sourceEvent.type);
  if (isAction) configureAction(event, context);
  else configureRefresh(context);
});

// A poll's reload would lose keystrokes. The next poll requests it again.
addEventListener("input", () => (lastInputTime = performance.now()));
addEventListener("htmx:after:request", (event) => {
  const { hx, sourceEvent } = event.detail.ctx;
  if (hx.refresh && sourceEvent.type === "every" && performance.now() - lastInputTime < TYPING_PAUSE_MS) event.preventDefault();
});
