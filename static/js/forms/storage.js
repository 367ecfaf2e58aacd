// JSON in localStorage or sessionStorage, under the signed-in user's namespace.

const PREFIX = `pinnweb:${document.body.dataset.draftNamespace ?? "anonymous"}:`;

export function readItem(storage, key) {
  return JSON.parse(storage.getItem(PREFIX + key));
}

export function removeItem(storage, key) {
  storage.removeItem(PREFIX + key);
}

// Return false if the browser's quota is exhausted. The older value is then removed, since it is outdated.
export function writeItem(storage, key, value) {
  try {
    storage.setItem(PREFIX + key, JSON.stringify(value));
    return true;
  } catch {
    removeItem(storage, key);
    return false;
  }
}

export function removeItemsSavedBefore(storage, timestamp) {
  for (const key of Object.keys(storage)) {
    if (key.startsWith("pinnweb:") && JSON.parse(storage.getItem(key)).savedAt < timestamp) storage.removeItem(key);
  }
}
