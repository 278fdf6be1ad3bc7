// Keeps the element #live up to date. The server escapes everything that it sends.
const SETTLE_MS = 700;

async function refresh(live, shown) {
  try {
    const response = await fetch(location.href);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("live");
    if (fresh && fresh.innerHTML !== shown) {
      shown = fresh.innerHTML;
      document.title = page.title;
      live.replaceChildren(...fresh.childNodes);
      // A click that was meant for one request must not land on another that has taken its place.
      live.inert = true;
      setTimeout(() => (live.inert = false), SETTLE_MS);
    }
  } catch {
    document.title = "Disconnected · toolvet";
  }
  setTimeout(refresh, 1000, live, shown);
}

const live = document.getElementById("live");
if (live) setTimeout(refresh, 1000, live, live.innerHTML);
