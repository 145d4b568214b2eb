// Refreshes a page by fetching it again and patching the DOM nodes that differ. Pages also work without this script.
const REFRESH_INTERVAL_MS = 5000;
const REQUEST_TIMEOUT_MS = 8000;
const STALE_AFTER_MS = 20000;
const STALE_CHECK_INTERVAL_MS = 1000;
const FILTER_DEBOUNCE_MS = 150;
// A decision button is disabled for this long after it appears or changes its meaning, to prevent accidental clicks.
const BUTTON_DELAY_MS = 2000;
// A timer may fire slightly before Date.now() reaches its deadline.
const TIMER_MARGIN_MS = 20;
const PRIMARY_BUTTON = 0;
const HTTP_NOT_FOUND = 404;

const main = document.querySelector("main");
const staleBanner = document.getElementById("stale");

/** Makes `node` equal to `newNode` in place, which preserves focus, scroll position and typed text. */
function patchNode(node, newNode) {
  if (node.isEqualNode(newNode)) return;
  if (node.nodeName !== newNode.nodeName) {
    node.replaceWith(newNode);
  } else if (node.nodeType === Node.ELEMENT_NODE) {
    patchAttributes(node, newNode);
    patchChildren(node, newNode);
  } else {
    node.nodeValue = newNode.nodeValue;
  }
}

function patchAttributes(element, newElement) {
  for (const name of element.getAttributeNames()) {
    // `open` is the user's state of a <details> element.
    if (!newElement.hasAttribute(name) && name !== "open") element.removeAttribute(name);
  }
  for (const { name, value } of newElement.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

function patchChildren(element, newElement) {
  const children = [...element.childNodes];
  const newChildren = [...newElement.childNodes];
  for (const [index, newChild] of newChildren.entries()) {
    if (index < children.length) patchNode(children[index], newChild);
    else element.append(newChild);
  }
  for (const child of children.slice(newChildren.length)) child.remove();
}

/** Returns a string that changes whenever the decisions that `root` offers do. */
function serializeDecisions(root) {
  return [...root.querySelectorAll(".decision [type=hidden]")].map((field) => field.value).join();
}

function isTextSelected() {
  return !getSelection().isCollapsed && !document.activeElement.matches("input");
}

function isRedisDownPage(page) {
  return page.getElementById("redis-down") !== null;
}

function getFocusedHref() {
  return main.contains(document.activeElement) ? document.activeElement.getAttribute("href") : null;
}

/** Rows can be reordered, and the focus must stay on the same channel's link. */
function restoreFocus(href) {
  if (href && document.activeElement.getAttribute("href") !== href) {
    main.querySelector(`a[href="${CSS.escape(href)}"]`)?.focus({ preventScroll: true });
  }
}

/** Returns `{ page }` with the parsed document, or `{ errorMessage, isRedisDown }`. */
async function fetchPage() {
  try {
    // fetch() rejects a URL with credentials, which location.href may have.
    const url = location.origin + location.pathname + location.search;
    const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (isRedisDownPage(page)) return { errorMessage: "Redis is down.", isRedisDown: true };
    const isPayratePage = page.getElementById("as-of") !== null;
    if (isPayratePage && (response.ok || response.status === HTTP_NOT_FOUND)) return { page };
    return { errorMessage: `The server answers ${response.status}.` };
  } catch {
    return { errorMessage: "payrate does not answer." };
  }
}

class DecisionButtons {
  #disabledUntil = 0;

  disableFor(durationMs) {
    this.#disabledUntil = Date.now() + durationMs;
    this.updateState();
    setTimeout(() => this.updateState(), durationMs + TIMER_MARGIN_MS);
  }

  updateState() {
    const isDisabled = Date.now() < this.#disabledUntil || document.body.classList.contains("stale");
    for (const button of main.querySelectorAll(".decision button")) button.disabled = isDisabled;
  }
}

class PageRefresher {
  #decisionButtons;
  #updatedAt = Date.now();
  #errorMessage = null;
  #isPointerDown = false;
  #latestRequestId = 0;

  constructor(decisionButtons) {
    this.#decisionButtons = decisionButtons;
  }

  startPolling() {
    this.#scheduleRefresh();
    setInterval(() => this.#updateStaleBanner(), STALE_CHECK_INTERVAL_MS);
    document.addEventListener("visibilitychange", () => {
      if (document.hidden) return;
      this.#updateStaleBanner();
      this.refreshPage();
    });
    addEventListener("pointerdown", (event) => {
      this.#isPointerDown = event.button === PRIMARY_BUTTON;
    });
    for (const eventType of ["pointerup", "pointercancel", "blur"]) {
      addEventListener(eventType, () => {
        this.#isPointerDown = false;
      });
    }
  }

  /** Unless `force` is set, the page does not change during a click or while text is selected. */
  async refreshPage({ force = false } = {}) {
    const requestId = ++this.#latestRequestId;
    const { page, errorMessage, isRedisDown } = await fetchPage();
    if (requestId !== this.#latestRequestId) return;

    this.#errorMessage = null;
    if (page) {
      if (force || !(this.#isPointerDown || isTextSelected())) this.#applyPage(page);
    } else if (isRedisDown && isRedisDownPage(document)) {
      this.#updatedAt = Date.now(); // the displayed page is still accurate
    } else {
      this.#errorMessage = errorMessage;
    }
    this.#updateStaleBanner();
  }

  #scheduleRefresh() {
    setTimeout(async () => {
      if (!document.hidden) await this.refreshPage();
      this.#scheduleRefresh();
    }, REFRESH_INTERVAL_MS);
  }

  #applyPage(page) {
    const focusedHref = getFocusedHref();
    document.title = page.title;
    patchNode(document.getElementById("as-of"), page.getElementById("as-of"));
    if (serializeDecisions(main) !== serializeDecisions(page)) {
      // A reason that was typed for one decision must not be submitted with another.
      document.getElementById("decide")?.replaceChildren();
      this.#decisionButtons.disableFor(BUTTON_DELAY_MS);
    }
    patchNode(main, page.querySelector("main"));
    restoreFocus(focusedHref);
    this.#updatedAt = Date.now();
  }

  #getStaleReason() {
    if (this.#errorMessage) return this.#errorMessage;
    if (Date.now() - this.#updatedAt < STALE_AFTER_MS) return null;
    return isTextSelected() ? "Paused while text is selected." : "Waiting for payrate.";
  }

  #updateStaleBanner() {
    const reason = this.#getStaleReason();
    const text = reason ? `Stale: ${reason} What you see is not live.` : "";
    // Screen readers announce every assignment, as the banner has role="alert".
    if (staleBanner.textContent !== text) staleBanner.textContent = text;
    document.body.classList.toggle("stale", reason !== null);
    this.#decisionButtons.updateState();
  }
}

function setUpDecisionForms(decisionButtons) {
  decisionButtons.disableFor(BUTTON_DELAY_MS);
  addEventListener("submit", ({ target }) => {
    if (target.matches(".decision")) decisionButtons.disableFor(REQUEST_TIMEOUT_MS);
  });
  // Reloading the response to a rejected decision must not repeat the POST.
  if (document.getElementById("refused")) history.replaceState(null, "");
}

function setUpFilter(refresher) {
  let debounceTimer;
  addEventListener("input", ({ target }) => {
    if (target.id !== "filter") return;
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(() => {
      history.replaceState(null, "", `?${new URLSearchParams(new FormData(target.form))}`);
      refresher.refreshPage({ force: true });
    }, FILTER_DEBOUNCE_MS);
  });
}

function setUpSearchShortcut() {
  addEventListener("keydown", (event) => {
    const searchInput = document.querySelector("input[type=search]");
    if (event.key === "/" && searchInput && !event.target.matches("input, textarea")) {
      event.preventDefault();
      searchInput.focus();
    }
  });
}

function initializePage() {
  const decisionButtons = new DecisionButtons();
  const refresher = new PageRefresher(decisionButtons);
  if ("live" in document.body.dataset) refresher.startPolling();
  setUpDecisionForms(decisionButtons);
  setUpFilter(refresher);
  setUpSearchShortcut();
}

initializePage();
