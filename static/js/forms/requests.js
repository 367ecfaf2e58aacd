// The HTTP client that all scripts use. apps/submissions is its server side.

const TIMEOUT_MS = 120_000;
const TRANSIENT_STATUSES = [0, 401, 429, 502, 503, 504];
const MAX_MESSAGE_LENGTH = 600;

export class RequestError extends Error {
  // `status` is 0 when no response arrived. `code` is the server's name for the cause, or "timeout".
  constructor(message, status = 0, code = "") {
    super(message);
    Object.assign(this, { status, code });
  }

  // Whether the view itself rejected the request. After any other failure, an earlier attempt may have been executed.
  get isFinal() {
    return this.status >= 400 && this.status < 500 && !this.code;
  }

  get isTransient() {
    return this.code !== "timeout" && TRANSIENT_STATUSES.includes(this.status);
  }
}

// A new sign-in replaces the cookie, which invalidates the tokens that the page was rendered with.
export function getCsrfToken() {
  return document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1] ?? "";
}

export function hasContentType(response, type) {
  return response.headers.get("Content-Type")?.includes(type) ?? false;
}

export async function parseHtml(response) {
  return new DOMParser().parseFromString(await response.clone().text(), "text/html");
}

async function readErrorMessage(response) {
  if (response.headers.has("X-Error-Message")) return { detail: decodeURIComponent(response.headers.get("X-Error-Message")) };
  if (hasContentType(response, "json")) return response.json().catch(() => ({}));
  if (hasContentType(response, "text/plain")) return { detail: await response.text() };
  const page = await parseHtml(response);
  const heading = page.querySelector("main h1")?.textContent;
  const paragraph = page.querySelector("main h1 ~ p")?.textContent ?? "";
  return { detail: heading && `${heading}. ${paragraph}` };
}

function describeLongestField(body) {
  const textFields = [...(body ?? [])].filter(([, value]) => typeof value === "string");
  const [name, value] = textFields.sort((first, second) => second[1].length - first[1].length)[0] ?? [];
  const label = name && document.getElementsByName(name)[0]?.labels?.[0]?.textContent.trim();
  return label ? ` “${label}” has ${value.length.toLocaleString("en")} characters.` : "";
}

async function buildRequestError(response, body) {
  const { detail, code } = await readErrorMessage(response);
  let message = typeof detail === "string" ? detail.trim().slice(0, MAX_MESSAGE_LENGTH) : "";
  message ||= `The server responded with HTTP status ${response.status}.`;
  if (code === "too_large") message += describeLongestField(body);
  return new RequestError(message, response.status, code);
}

async function fetchCompleteResponse(url, { timeoutMs = TIMEOUT_MS, ...init }) {
  const headers = new Headers(init.headers);
  headers.set("X-Requested-With", "fetch");
  if (init.method === "POST") {
    init.body?.delete("csrfmiddlewaretoken");
    headers.set("X-CSRFToken", getCsrfToken());
    if (document.body.dataset.user) headers.set("X-Page-User", document.body.dataset.user);
  }
  const isUpload = [...(init.body?.values() ?? [])].some((value) => value.size > 0);
  const timeout = isUpload ? null : AbortSignal.timeout(timeoutMs);
  try {
    const response = await fetch(url, { ...init, headers, signal: AbortSignal.any([init.signal, timeout].filter(Boolean)) });
    // The connection can also fail after the headers have arrived.
    await response.clone().arrayBuffer();
    return response;
  } catch (error) {
    if (init.signal?.aborted) throw error;
    if (timeout?.aborted) throw new RequestError(`The server did not respond within ${timeoutMs / 1000} s.`, 0, "timeout");
    throw new RequestError("The server could not be reached.");
  }
}

// Return the response, or throw a RequestError. `isResult(response)` accepts an error status that the caller shows itself.
export async function sendRequest(url, { isResult, ...init } = {}, mayRetry = true) {
  const response = await fetchCompleteResponse(url, init);
  if (response.ok || (await isResult?.(response))) return response;
  const error = await buildRequestError(response, init.body);
  if (error.code === "csrf" && mayRetry) return sendRequest(url, { isResult, ...init }, false);
  throw error;
}
