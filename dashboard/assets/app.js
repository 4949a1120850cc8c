// Every page works without this script. It adds live updates, word of an outage,
// confirmation in place, a choice of theme and a shortcut.
"use strict";

const root = document.documentElement;
const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];
root.classList.add("js");

// Storage throws where the browser blocks it; the theme then lasts for one page.
function remember(theme) {
  try {
    if (theme) localStorage.setItem("queue-theme", theme);
    theme = localStorage.getItem("queue-theme");
  } catch {}
  if (theme) root.dataset.theme = theme;
}
remember();

// The server has escaped what it sends, and a parsed document runs no script.
async function load(url) {
  const response = await fetch(url, { redirect: "error", signal: AbortSignal.timeout(15000) });
  const main = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("main");
  return { main, status: response.status };
}

// What makes an element the same one: focus must never slip to another row's button.
const identity = (node) => node.nodeName + (node.dataset?.key ?? "") + (node.dataset?.confirm === undefined ? "" : node.getAttribute("href"));

// Changes only what differs, so that focus, selection, scrolling and open details survive.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    let match = next;
    while (child.nodeType === Node.ELEMENT_NODE && match && identity(match) !== identity(child)) match = match.nextSibling;
    if (match && identity(match) === identity(child)) {
      while (next !== match) next = drop(next);
      next = match.nextSibling;
      morph(match, child);
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next) next = drop(next);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

// Runs update, and keeps the row or button under the pointer where it was on the screen.
// The body grows where the page is too short, or too near its top, to be scrolled that far.
function holdStill(update) {
  const anchor = $("main tbody tr:hover, main .button:hover");
  const style = document.body.style;
  const before = anchor?.getBoundingClientRect().top;
  if (!anchor) style.paddingTop = style.minHeight = "";
  update();
  if (!anchor?.isConnected) return;
  const target = scrollY + anchor.getBoundingClientRect().top - before;
  if (target === scrollY) return;
  style.minHeight = `${Math.max(target, 0) + innerHeight}px`;
  if (target < 0) style.paddingTop = `${(parseFloat(style.paddingTop) || 0) - target}px`;
  scrollTo(scrollX, Math.max(target, 0));
}

let loadedAt = Date.now();

function showAge() {
  const seconds = Math.floor((Date.now() - loadedAt + Number($("#main").dataset.age)) / 1000);
  const age = seconds < 120 ? `${seconds}s` : seconds < 7200 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
  $("#outage-age").textContent = age;
  if ($("#age")) $("#age").textContent = seconds < 5 ? "" : `Read ${age} ago`;
}

// Every page asks the server again and again, so that it can say when the database is away.
// A page that updates itself asks for itself, and the others only whether the database answers.
async function poll() {
  const updating = () => "refresh" in $("#main").dataset && root.dataset.updates !== "stopped" && !$("#dialog").open;
  if (!document.hidden) {
    const overdue = setTimeout(() => root.classList.add("lost"), 6000);
    const { main, status } = await load(updating() ? location.href : "?ping").catch(() => ({}));
    clearTimeout(overdue);
    // A job that has gone is an answer. An outage is not, and the last good page stays.
    const answered = status === 204 || (Boolean(main) && status < 500);
    root.classList.toggle("lost", !answered);
    if (answered && main && updating()) {
      if ("outage" in $("#main").dataset) return location.reload(); // for the title and navigation too
      loadedAt = Date.now();
      holdStill(() => morph($("#main"), main));
      showAge();
    }
  }
  schedulePoll();
}

const schedulePoll = () => setTimeout(poll, Number($("#main").dataset.refresh ?? 3000));

let asking = false; // so that a double tap asks once

async function ask(url) {
  if (asking) return;
  asking = true;
  const { main } = await load(url).catch(() => ({}));
  asking = false;
  const form = main?.querySelector("form.confirm");
  if (!form) return location.assign(url); // the page says what is wrong
  $("#dialog").close(); // one form can lead to another, and only opening the dialog moves the focus into it
  $("#dialog").replaceChildren(form);
  $("#dialog").showModal();
}

// Offers only the changes that agree with the screen: to all the jobs that match while the
// filter's boxes say what the list shows and no job is ticked, and otherwise to the ticked ones.
function offerChanges() {
  const edited = $$(".filters input").some((box) => box.value !== box.defaultValue);
  const boxes = $$("[name=id][type=checkbox]");
  const ticked = boxes.filter((box) => box.checked).length;
  if ($("#change-all")) $("#change-all").inert = edited || ticked > 0;
  if (!$("#tick-all")) return;
  $("#tick-all").checked = ticked === boxes.length;
  $("#tick-count").textContent = `${ticked} ticked`;
}

document.addEventListener("input", ({ target }) => {
  if (target.id === "tick-all") $$("[name=id][type=checkbox]").forEach((box) => (box.checked = target.checked));
  offerChanges();
});

document.addEventListener("click", (event) => {
  const within = (selector) => event.target.closest(selector);
  if (within("#theme")) {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    remember(dark ? "light" : "dark");
  } else if (within("#live")) {
    root.dataset.updates = root.dataset.updates === "stopped" ? "live" : "stopped";
  } else if (within(".notice button")) {
    within(".notice").remove();
  } else if (within("dialog [data-dismiss]")) {
    event.preventDefault();
    $("#dialog").close();
  } else if (within("a[data-confirm]") && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    ask(within("a").href);
  }
});

document.addEventListener("submit", (event) => {
  if (event.target.matches("[data-confirm]")) {
    event.preventDefault();
    ask("?" + new URLSearchParams(new FormData(event.target, event.submitter)));
  } else if (event.target.matches(".confirm")) {
    event.submitter.disabled = true; // a change to many jobs takes a while, and a second press would abandon it
    try {
      sessionStorage.setItem("queue-scroll", JSON.stringify([location.search, scrollY]));
    } catch {}
  }
});

// After Back, a browser can show an old page, or fill the boxes with what was typed for the next one.
addEventListener("pageshow", (event) => {
  for (const form of document.forms) form.reset();
  if (event.persisted) location.reload();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.closest("input")) {
    event.preventDefault();
    $("#find").focus();
  }
});

// Puts the page that follows a change back as it was before.
function returnFromChange(url) {
  url.searchParams.delete("notice");
  history.replaceState(null, "", url);
  try {
    const [search, top] = JSON.parse(sessionStorage.getItem("queue-scroll"));
    const page = (query) => new URLSearchParams(query).get("page") ?? "overview";
    if (page(search) === page(url.search)) scrollTo(0, top);
  } catch {}
}

document.addEventListener("DOMContentLoaded", () => {
  const url = new URL(location.href);
  if (url.searchParams.has("notice")) returnFromChange(url);
  root.dataset.updates = "live";
  showAge();
  setInterval(showAge, 1000);
  schedulePoll();
});
