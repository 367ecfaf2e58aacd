// Shows failed requests: beside the button of a form, or else in a banner that stays in the viewport.

const banner = document.getElementById("request-failures");
const bannerNotices = new Map();
const inlineNotices = new WeakMap();

export function createButton(label, onClick) {
  const button = Object.assign(document.createElement("button"), { type: "button", className: "small", textContent: label });
  button.addEventListener("click", onClick);
  return button;
}

function createFailureNotice(error, advice) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad request-failure", textContent: `${error.message} ${advice}`.trim() });
  if (error.code === "signed_out") {
    const query = new URLSearchParams({ next: location.pathname + location.search });
    const href = `${banner.dataset.signInUrl}?${query}`;
    notice.append(" ", Object.assign(document.createElement("a"), { href, textContent: "Sign in again" }));
  }
  return notice;
}

function renderBanner() {
  const noticesByText = new Map();
  for (const [element, notice] of bannerNotices) {
    if (!element.isConnected) bannerNotices.delete(element);
    else if (!noticesByText.has(notice.textContent)) noticesByText.set(notice.textContent, notice);
  }
  // Unchanged text is left alone, or a screen reader would announce every retry.
  if ([...noticesByText.keys()].join("") !== banner.textContent) banner.replaceChildren(...noticesByText.values());
}

function dismissBanner() {
  bannerNotices.clear();
  renderBanner();
}

// Pass `form` to remove only its own "Saved" badge.
export function removeSuccessNotices(form) {
  const selector = form ? ".badge.good[role=status]" : ".badge.good[role=status], main > .notice.success";
  for (const notice of (form ?? document).querySelectorAll(selector)) notice.remove();
}

export function clearFailure(element) {
  element.removeAttribute("data-stale");
  inlineNotices.get(element)?.remove();
  if (bannerNotices.delete(element)) renderBanner();
}

// `element` shows data that could not be refreshed.
export function showStaleData(element, error) {
  removeSuccessNotices();
  element.setAttribute("data-stale", "");
  const advice = `The faded parts are out of date${error.isTransient ? ", and this page keeps retrying" : ""}.`;
  const notice = createFailureNotice(error, advice);
  if (!error.isTransient) notice.append(" ", createButton("Dismiss", dismissBanner));
  bannerNotices.set(element, notice);
  renderBanner();
}

// The user pressed `button`, and the request failed.
export function showActionFailure(button, error) {
  clearFailure(button);
  removeSuccessNotices();
  const outcome = error.status && error.status < 500 && error.code !== "duplicate" ? "Nothing was changed." : "Try again: it will take effect only once.";
  const notice = createFailureNotice(error, outcome);
  const row = button.closest(".stack > *");
  if (row && button.closest("form.stack, form .stack")?.contains(row)) {
    notice.role = "alert";
    inlineNotices.set(button, notice);
    row.after(notice);
    notice.scrollIntoView({ block: "nearest" });
  } else {
    notice.append(" ", createButton("Dismiss", dismissBanner));
    bannerNotices.set(button, notice);
    renderBanner();
  }
}
