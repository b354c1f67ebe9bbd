// The pages work without this file. It adds refreshing, copying, and `/` to search.

const REFRESH_MS = 10_000;
const CONTROLS = "a, button, summary, [tabindex]";

const pause = document.getElementById("pause");
let paused = false;

function replace(region, fresh) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(region, true)) return;
  for (const open of region.querySelectorAll("details[open]")) {
    fresh.querySelector(`#${open.id}`)?.setAttribute("open", "");
  }
  // Rows move, so a link is found again by its address. Other controls keep their order.
  const focused = region.contains(document.activeElement) && document.activeElement;
  const alike = (control) => control.getAttribute("href") === focused.getAttribute("href");
  const peers = (parent) => [...parent.querySelectorAll(CONTROLS)].filter(alike);
  const successor = focused && peers(fresh)[peers(region).indexOf(focused)];
  const scrolled = [...region.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  region.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, n) => (box.scrollLeft = scrolled[n] ?? 0));
  if (successor) successor.focus({ preventScroll: true });
}

async function refresh() {
  if (paused || document.hidden) return;
  const stale = document.getElementById("stale");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(3 * REFRESH_MS) });
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const region of document.querySelectorAll("[data-live]")) {
      replace(region, page.getElementById(region.id));
    }
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
}

async function keepRefreshing() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    await refresh();
  }
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

if (document.querySelector("[data-refresh]")) {
  keepRefreshing();
  document.addEventListener("visibilitychange", refresh);
  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume refreshing" : "Pause refreshing";
    refresh();
  });
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isTyping = event.target.matches("input, select") || event.ctrlKey || event.metaKey;
  if (event.key === "/" && search && !isTyping) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});
