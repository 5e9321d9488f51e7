// Every page works without this. It keeps times current, and puts them into the reader's zone.
"use strict";

(() => {
  const local = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
  const units = [["d", 86400, 2], ["h", 3600, 2], ["min", 60, 1], ["s", 1, 1]];

  function timeLeft(seconds) {
    const found = units.find(([, size, least]) => seconds >= size * least);
    return found ? `${Math.floor(seconds / found[1])} ${found[0]} left` : "time is up";
  }

  function showTimes() {
    for (const time of document.querySelectorAll("time")) {
      const at = new Date(time.dateTime);
      const counts = time.classList.contains("left");
      const seconds = (at - Date.now()) / 1000;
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
