// Keeps each [data-live] element up to date, says when toolvet has stopped, and keeps a click from landing on a button
// that it was not meant for. The server escapes everything that it sends.
const REFRESH_MS = 1000;
const TIMEOUT_MS = 10_000;
const SETTLE_MS = 700;

// Each live child's HTML as the server sent it, before the user opened or typed anything in it.
const sentHtml = new WeakMap();
const movedAt = new WeakMap();
const arrivedAt = Number(sessionStorage.getItem("submitted"));
let isDead = false;

const actionButtons = () => [...document.querySelectorAll("form[method=post] button:not([type=button])")];
const buttonPositions = () => new Map(actionButtons().map((button) => [button, button.getBoundingClientRect().top]));
const isBlocked = (button) => isDead || Date.now() < (movedAt.get(button) ?? arrivedAt) + SETTLE_MS;

function markButtons() {
  for (const button of actionButtons()) button.ariaDisabled = isBlocked(button) ? "true" : null;
  if (!isDead && actionButtons().some((button) => button.ariaDisabled)) setTimeout(markButtons, 50);
}

function rememberHtml(root) {
  for (const child of root.querySelectorAll(":is([data-live], [data-live-part]) > *")) sentHtml.set(child, child.outerHTML);
}

// Children that did not change stay in place, with their focus and their input. A [data-live-part] always stays, and
// its own children are updated.
function update(live, fresh) {
  const unused = new Set(live.children);
  const wanted = [...fresh.children].map((child) => {
    const isPart = child.hasAttribute("data-live-part");
    const kept = [...unused].find((old) => (isPart ? old.id === child.id : sentHtml.get(old) === child.outerHTML));
    if (kept && isPart) update(kept, child);
    unused.delete(kept);
    return kept ?? child;
  });
  for (const child of unused) child.remove();
  wanted.forEach((child, index) => live.children[index] === child || live.insertBefore(child, live.children[index]));
}

function updateRegion(live, page) {
  const fresh = page.getElementById(live.id);
  if (fresh) live.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  // A page that lacks the region is an error page, whose message takes the region's place.
  if (!fresh) page.getElementById("dead")?.remove();
  update(live, fresh ?? page.querySelector("main") ?? page.body);
}

// Returns null if toolvet does not answer, or if another one with another token has taken its port.
async function fetchPage(address) {
  try {
    const headers = { "Toolvet-Refresh": document.body.dataset.page };
    const response = await fetch(address, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    return response.status === 403 ? null : new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return null;
  }
}

async function refresh() {
  const regions = [...document.querySelectorAll("[data-live]")];
  const page = await fetchPage(regions.length ? location.href : document.body.dataset.alive);
  const before = buttonPositions();
  isDead = !page;
  if (page && regions.length) {
    rememberHtml(page);
    for (const live of regions) updateRegion(live, page);
    document.body.dataset.title = page.title;
  }
  document.title = isDead ? "Disconnected · toolvet" : document.body.dataset.title;
  document.getElementById("dead").hidden = !isDead;
  for (const live of regions) live.hidden = isDead;
  // A click that was meant for one button must not land on another that has taken its place.
  for (const [button, top] of buttonPositions()) if (before.get(button) !== top) movedAt.set(button, Date.now());
  markButtons();
  setTimeout(refresh, REFRESH_MS);
}

// The second click of a double click may arrive on the next page.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());

addEventListener("submit", (event) => {
  if (event.target.getAttribute("method") !== "post") return;
  if (isBlocked(event.submitter)) event.preventDefault();
  else sessionStorage.setItem("submitted", Date.now());
});

// A page that the browser restores from memory shows the past, and its forms have been used.
addEventListener("pageshow", (event) => event.persisted && location.reload());

addEventListener("DOMContentLoaded", () => {
  document.body.dataset.title = document.title;
  rememberHtml(document);
  markButtons();
  setTimeout(refresh, REFRESH_MS);
});
