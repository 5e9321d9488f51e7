// Keeps the list of what waits current, and adds shortcuts. The page works without it.
"use strict";

(() => {
  const HELD_FOR = 1500; // An Approve button that has moved takes no click for so many ms.
  const list = document.getElementById("list");
  const form = document.getElementById("answers");
  const all = (selector, within = list) => [...within.querySelectorAll(selector)];
  const ticks = (within) => all("input[type=checkbox][name]", within);
  const heldUntil = new WeakMap();

  function say(node, text) {
    if (node.textContent !== text) node.textContent = text;
  }

  function showSelections() {
    for (const part of all("[data-answers]")) {
      const boxes = ticks().filter((box) => box.name === part.dataset.answers);
      const count = boxes.filter((box) => box.checked).length;
      const every = part.querySelector(".all");
      let which = `${count} selected`;
      if (every) {
        every.checked = count === boxes.length;
        every.indeterminate = count > 0 && !every.checked;
        which = every.checked ? `all ${count}` : `${count} of ${boxes.length}`;
      }
      for (const button of all("button", part)) {
        say(button, `${button.name === "approve" ? "Approve" : "Deny"} ${which}`);
        const held = heldUntil.get(button) > performance.now();
        button.setAttribute("aria-disabled", String(!count || held));
      }
    }
  }

  // Changes only what differs, so that focus, ticks and typed text stay where they are.
  function patch(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.data !== fresh.data) old.data = fresh.data;
      return;
    }
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || name === "checked" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    const keyOf = (node) => node.id || `${node.nodeName} ${node.className ?? ""}`.replace(" soon", "");
    const spare = Map.groupBy(old.childNodes, keyOf);
    const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
    for (const node of [...spare.values()].flat()) node.remove();
    let next = old.firstChild;
    for (const [kept, node] of pairs) {
      if (kept) patch(kept, node);
      if (kept && kept === next) next = next.nextSibling;
      else old.insertBefore(kept ?? node, next);
    }
  }

  function redraw(html) {
    const fresh = new DOMParser().parseFromString(html, "text/html").getElementById("list");
    for (const choices of all("template", fresh)) {
      const select = document.getElementById(choices.dataset.for);
      choices.remove();
      if (select === document.activeElement) continue;
      const chosen = select.selectedOptions[0];
      select.replaceChildren(choices.content);
      if (![...select.options].some((option) => option.value === chosen.value)) select.add(chosen);
      select.value = chosen.value;
    }
    const place = (node) => node.getBoundingClientRect().top;
    const ticked = new Map(ticks().filter((box) => box.checked).map((box) => [box.id, box.name]));
    const rows = new Set(all(".request"));
    const buttons = new Map(all("[name=approve]").map((button) => [button, place(button)]));
    const focused = list.contains(document.activeElement) ? document.activeElement : null;
    const focusedRow = [...rows].indexOf(focused?.closest(".request"));
    const anchor = all(":is(.request, .bar):hover").pop() ?? (focused?.matches(":focus-visible") && focused);
    const anchoredAt = anchor && place(anchor);

    patch(list, fresh);

    // No row joins a selection by itself. A tick leaves its place only if the person made it.
    for (const box of ticks()) box.checked = [box.name, "picked"].includes(ticked.get(box.id));
    for (const row of all(".request")) if (!rows.has(row)) row.classList.add("new");
    showSelections();
    document.dispatchEvent(new Event("redrawn"));
    if (anchor?.isConnected) scrollBy(0, place(anchor) - anchoredAt);
    if (focused && focused !== document.activeElement) {
      const links = all(".request a");
      const nearest = links[Math.min(focusedRow, links.length - 1)] ?? document.getElementById("main");
      const same = focused.isConnected ? focused : document.getElementById(focused.id);
      (same ?? nearest).focus({ preventScroll: true });
    }
    for (const button of all("[name=approve]")) {
      if (Math.abs(buttons.get(button) - place(button)) < 4 || !button.offsetParent) continue;
      heldUntil.set(button, performance.now() + HELD_FOR);
      setTimeout(showSelections, HELD_FOR + 20);
    }
    showSelections();
    const total = Number(list.dataset.total);
    say(document.getElementById("count"), list.dataset.count);
    document.title = `${total ? `(${total.toLocaleString("en")}) ` : ""}Waiting · Signoff`;
    if (total) document.querySelector(".filters").hidden = false;
  }

  function warn(text, link) {
    const place = document.getElementById("connection");
    if (place.dataset.text === text) return;
    place.dataset.text = text;
    const notice = Object.assign(document.createElement("p"), { className: "notice warning" });
    notice.append(text);
    if (link) notice.append(Object.assign(document.createElement("a"), { href: "/inbox", text: link }));
    place.replaceChildren(...(text ? [notice] : []));
  }

  form.addEventListener("change", ({ target }) => {
    if (target.matches(".all")) for (const box of ticks(target.closest(".group"))) box.checked = target.checked;
    showSelections();
  });
  form.addEventListener("submit", (event) => {
    if (event.submitter?.getAttribute("aria-disabled") !== "false") event.preventDefault();
  });
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (key === "Enter" && target.matches(".denial input")) target.closest(".denial").querySelector("button").click();
    if (target.matches("input:not([type=checkbox]), select, textarea")) return;
    const rows = all(".request");
    const row = target.closest(".request");
    if (key === "j" || key === "k") {
      const side = key === "j" ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
      const beyond = rows.filter((other) => other !== row && target.compareDocumentPosition(other) & side);
      beyond.at(key === "j" ? 0 : -1)?.querySelector("a").focus();
    } else if (key === "x") row?.querySelector("input")?.click();
    else if (key === "Enter" && target.matches("input")) row?.querySelector("a").click();
  });
  addEventListener("pageshow", showSelections);

  form.classList.add("scripted");
  document.getElementById("keys").hidden = false;
  showSelections();
  follow(`/inbox/live${location.search}`, {
    list(html) {
      warn("");
      redraw(html);
    },
    trouble: () => warn("The connection is lost, so this list may be out of date. Trying again…"),
    ended: () => warn("You are signed out, so this list has stopped.", "Sign in again"),
  });
})();
