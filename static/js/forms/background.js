// Requests that refresh a part of the page: previews, checks, polls and figures.

import { clearFailure, showStaleData } from "./notices.js";
import { RequestError, sendRequest } from "./requests.js";

const RETRY_INTERVAL_MS = 2000;

// Return the response that refreshes `element`, or null if the request was aborted or failed permanently.
// While the server is unreachable or the user is signed out, `element` is marked as stale and the request is retried.
export async function fetchInBackground(element, url, init = {}) {
  while (element.isConnected && !init.signal?.aborted) {
    try {
      const response = await sendRequest(url, init);
      clearFailure(element);
      return response;
    } catch (error) {
      if (init.signal?.aborted) return null;
      if (!(error instanceof RequestError)) throw error;
      showStaleData(element, error);
      if (!error.isTransient) return null;
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_INTERVAL_MS));
  }
  return null;
}
