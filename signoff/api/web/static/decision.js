// Says when the decision has changed. It never shows another action: the reader asks for that.
"use strict";

(() => {
  const bar = document.querySelector(".answers");
  const box = document.getElementById("news");
  const [words, again] = box.children;
  const votes = document.getElementById("votes");
  let stale, sent = -Infinity;
  const leaving = () => performance.now() - sent < 3000;

  function say(message, tone) {
    if (words.textContent !== message) words.textContent = message;
    if (message) box.className = `notice ${tone}`;
    else box.removeAttribute("class");
  }

  function hear(news) {
    if (news.last) stream.stop();
    if (stale && !news.stale) return;
    stale = news.stale;
    say(news.message, stale ? "warning" : "accent");
    again.hidden = !news.outdated;
    if (news.last) document.getElementById("deadline")?.remove();
    if (votes && news.votes) votes.innerHTML = news.votes;
    if (stale) for (const button of document.querySelectorAll("[data-answer]")) button.disabled = true;
  }

  function trouble() {
    if (stale || leaving()) return;
    say("The connection is lost, so this page may be out of date.", "warning");
    again.hidden = false;
  }

  const ended = () => hear({ message: "You are signed out, so this page cannot answer.", stale: true, outdated: true });
  const stream = bar.dataset.live ? follow(bar.dataset.live, { news: hear, trouble, ended }) : null;

  document.addEventListener("submit", (event) => {
    if (!event.submitter?.hasAttribute("data-answer")) return;
    if (leaving()) return event.preventDefault(); // The second half of a double click.
    sent = performance.now();
    stream?.pause(); // Or our own answer would be reported as news.
  });
  addEventListener("pageshow", () => (sent = -Infinity));
})();
