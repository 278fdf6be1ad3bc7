// Keeps each [data-live] element up to date, says when toolvet has stopped, and keeps a click from landing on a button
// that it was not meant for. The server escapes everything that it sends.
const REFRESH_MS = 1000;
const TIMEOUT_MS = 10_000;
const SETTLE_MS = 700;

// Each live child's HTML as the server sent it, before the user opened or typed anything in it.
const sentHtml = new WeakMap();
let settledAt = Number(sessionStorage.getItem("submitted")) + SETTLE_MS;
let isDead = false;

const isBlocked = () => isDead || Date.now() < settledAt;

function markButtons() {
  for (const button of document.querySelectorAll("form[method=post] button")) {
    button.ariaDisabled = isBlocked() ? "true" : null;
  }
  if (Date.now() < settledAt) setTimeout(markButtons, settledAt - Date.now());
}

// Children that did not change stay in place, with their focus and their input.
function update(live, fresh) {
  const unused = [...live.children];
  const wanted = [...fresh.children].map((child) => {
    const index = unused.findIndex((old) => sentHtml.get(old) === child.outerHTML);
    sentHtml.set(child, child.outerHTML);
    return index < 0 ? child : unused.splice(index, 1)[0];
  });
  for (const child of unused) child.remove();
  wanted.forEach((child, index) => live.children[index] === child || live.insertBefore(child, live.children[index]));
}

function buttonPositions() {
  const buttons = [...document.querySelectorAll("form[method=post] button")];
  return new Map(buttons.map((button) => [button, button.getBoundingClientRect().top]));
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
    // A page that lacks the region is an error page, whose message takes the region's place.
    for (const live of regions) update(live, page.getElementById(live.id) ?? page.querySelector("main") ?? page.body);
    document.body.dataset.title = page.title;
  }
  document.title = isDead ? "Disconnected · toolvet" : document.body.dataset.title;
  document.getElementById("dead").hidden = !isDead;
  for (const live of regions) live.hidden = isDead;
  // A click that was meant for one button must not land on another that has taken its place.
  if ([...buttonPositions()].some(([button, top]) => before.get(button) !== top)) settledAt = Date.now() + SETTLE_MS;
  markButtons();
  setTimeout(refresh, REFRESH_MS);
}

// The second click of a double click may arrive on the next page.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());

addEventListener("submit", (event) => {
  if (event.target.getAttribute("method") !== "post") return;
  if (isBlocked()) event.preventDefault();
  else sessionStorage.setItem("submitted", Date.now());
});

// A page that the browser restores from memory shows the past, and its forms have been used.
addEventListener("pageshow", (event) => event.persisted && location.reload());

addEventListener("DOMContentLoaded", () => {
  document.body.dataset.title = document.title;
  for (const child of document.querySelectorAll("[data-live] > *")) sentHtml.set(child, child.outerHTML);
  markButtons();
  setTimeout(refresh, REFRESH_MS);
});
