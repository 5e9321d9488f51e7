// Every page works without this. It keeps times current, and follows a page's stream.
"use strict";

(() => {
  const local = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
  // The reader's clock may be wrong, so it only says how long ago the page came.
  const behind = Date.parse(document.body.dataset.now) - Date.now() || 0;

  function timeLeft(seconds) {
    if (seconds < 60) return seconds > 0 ? `${seconds} s left` : "time is up";
    const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
    const parts = days ? [[days, "d"], [hours, "h"]] : [[hours, "h"], [minutes, "min"]];
    return `${parts.filter(([count]) => count).flat().join(" ")} left`;
  }

  function showTimes() {
    for (const time of document.querySelectorAll("time")) {
      const at = new Date(time.dateTime);
      const counts = time.classList.contains("left");
      const seconds = Math.floor((at - Date.now() - behind) / 1000);
      const text = counts ? timeLeft(seconds) : local.format(at);
      if (time.textContent !== text) time.textContent = text;
      if (counts) {
        time.title = local.format(at);
        time.classList.toggle("soon", seconds < 300);
      }
    }
  }

  showTimes();
  setInterval(showTimes, 1000);
  document.addEventListener("redrawn", showTimes);
})();

// The other end of streams.py. `on` has a function for each of the page's own events, and for
// `trouble` and `ended`. Every connection begins by saying how things stand.
function follow(address, on) {
  const AGAIN_IN = 3000;
  let source, retry, over;

  function hangUp() {
    clearTimeout(retry);
    source?.close();
    source = null;
  }

  function pause() {
    hangUp();
    retry = setTimeout(connect, AGAIN_IN);
  }

  function stop() {
    over = true;
    hangUp();
  }

  // An EventSource does not say why it was refused.
  async function signedOut() {
    const reply = await fetch(address).catch(() => null);
    reply?.body?.cancel();
    return reply?.status === 401;
  }

  // A browser allows six connections to a server, so a hidden tab keeps none.
  function connect() {
    hangUp();
    if (over || document.hidden) return;
    source = new EventSource(address);
    for (const name in on) source.addEventListener(name, (event) => on[name](JSON.parse(event.data)));
    source.addEventListener("ended", stop);
    source.addEventListener("error", async () => {
      const refused = source.readyState === EventSource.CLOSED;
      pause();
      on.trouble();
      if (!(refused && (await signedOut()))) return;
      stop();
      on.ended();
    });
  }

  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", hangUp);
  addEventListener("pageshow", (event) => event.persisted && connect());
  connect();
  return { pause, stop };
}
