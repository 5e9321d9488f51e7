// Says when the decision has changed. It never shows another action: the reader asks for that.
"use strict";

(() => {
  const bar = document.querySelector(".answers");
  const box = document.getElementById("news");
  const [words, again] = box.children;
  const votes = document.getElementById("votes");
  let source, retry, stale, over, sent = -Infinity;

  function say(message, tone) {
    if (words.textContent !== message) words.textContent = message;
    if (message) box.className = `notice ${tone}`;
    else box.removeAttribute("class");
  }

  function hear(news) {
    over = news.last;
    if (over) hangUp();
    if (stale && !news.stale) return;
    stale = news.stale;
    say(news.message, stale ? "warning" : "accent");
    again.hidden = !news.outdated;
    if (over) bar.querySelector(".deadline")?.remove();
    if (votes && news.votes) votes.innerHTML = news.votes;
    if (stale) for (const button of document.querySelectorAll("[data-answer]")) button.disabled = true;
  }

  function hangUp() {
    clearTimeout(retry);
    source?.close();
  }

  // A browser has only six connections to a server, so a hidden tab gives up its own.
  function listen() {
    hangUp();
    if (over || document.hidden || !bar.dataset.live) return;
    source = new EventSource(bar.dataset.live);
    source.onmessage = (event) => hear(JSON.parse(event.data));
    source.onerror = () => {
      hangUp();
      retry = setTimeout(listen, 3000);
      if (stale || leaving()) return;
      say("The connection is lost, so this page may be out of date.", "warning");
      again.hidden = false;
    };
  }

  const leaving = () => performance.now() - sent < 3000;

  document.addEventListener("submit", (event) => {
    if (!event.submitter?.hasAttribute("data-answer")) return;
    if (leaving()) return event.preventDefault(); // The second half of a double click.
    sent = performance.now();
    hangUp(); // Or our own answer would be reported as news.
    retry = setTimeout(listen, 3000);
  });
  document.addEventListener("visibilitychange", listen);
  addEventListener("pagehide", hangUp);
  addEventListener("pageshow", (event) => {
    sent = -Infinity;
    if (event.persisted) listen();
  });
  listen();
})();
