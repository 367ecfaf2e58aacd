// Requests that change something. Each carries an idempotency key, so that the server executes it once.

import { clearFailure, showActionFailure } from "./notices.js";
import { RequestError, sendRequest } from "./requests.js";
import { readItem, removeItem, writeItem } from "./storage.js";

const keysByUrl = new Map();
const pendingUrls = new Set();
let failedButton = null;

// A key lasts until its response arrives, through a reload too: the first attempt may have been executed.
export function getIdempotencyKey(url) {
  if (!keysByUrl.has(url)) {
    const key = readItem(sessionStorage, `key:${url}`) ?? crypto.getRandomValues(new Uint32Array(6)).join("-");
    keysByUrl.set(url, key);
    writeItem(sessionStorage, `key:${url}`, key);
  }
  return keysByUrl.get(url);
}

function discardKey(url) {
  keysByUrl.delete(url);
  removeItem(sessionStorage, `key:${url}`);
}

// The page stays usable until the next one loads, and a click in that time is a duplicate.
export function retainKeyUntilUnload(url, key) {
  keysByUrl.set(url, key);
  addEventListener("pagehide", () => discardKey(url), { once: true });
}

// A button of class "danger" needs confirmation. data-confirm sets the question; an empty one disables it.
export function confirmAction(button) {
  const defaultQuestion = button.matches(".danger") ? `${button.ariaLabel ?? button.textContent.trim()}? This cannot be undone.` : "";
  const question = button.dataset.confirm ?? defaultQuestion;
  return !question || confirm(question);
}

export function isPending(url) {
  return pendingUrls.has(url);
}

// POST `body` for a press of `button`. Return the response, or null if it is a repeated press or its failure is shown.
export async function sendAction(button, url, body, init = {}) {
  if (isPending(url)) return null;
  if (failedButton) clearFailure(failedButton);
  pendingUrls.add(url);
  button.ariaBusy = "true";
  try {
    const headers = { ...init.headers, "Idempotency-Key": getIdempotencyKey(url) };
    const response = await sendRequest(url, { ...init, method: "POST", body, headers });
    discardKey(url);
    return response;
  } catch (error) {
    if (init.signal?.aborted) return null;
    if (!(error instanceof RequestError)) throw error;
    if (error.isFinal) discardKey(url);
    failedButton = button;
    showActionFailure(button, error);
    return null;
  } finally {
    pendingUrls.delete(url);
    button.ariaBusy = null;
  }
}
