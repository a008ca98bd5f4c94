"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// In a notebook's frame a fragment would resolve against the notebook's own address.
const hasAddress = location.protocol !== "about:";

// A table.sortable sorts by each cell's data-sort number, or else by its text. Blanks go last either way.
function sortable(table) {
  const body = table.tBodies[0], original = [...body.rows];
  const card = table.closest(".card"), controls = card.querySelector(".controls");
  const more = card.querySelector("button.more");
  const collator = new Intl.Collator(undefined, { numeric: true });
  let limit = more ? Number(more.dataset.limit) : Infinity;

  function filter() {
    const words = (controls?.querySelector("input").value ?? "").toLowerCase().split(/\s+/);
    const choices = controls ? all("select", controls).filter((select) => select.value) : [];
    let found = 0;
    for (const panel of all("tr.opened", body)) panel.remove();
    for (const row of body.rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      const matches = words.every((word) => text.includes(word)) &&
        choices.every((select) => select.value.split(" ").includes(row.dataset[select.name]));
      row.classList.toggle("unlisted", !matches || ++found > limit);
    }
    if (controls) {
      const total = original.length.toLocaleString("en");
      controls.querySelector("output").value = found ? `${found.toLocaleString("en")} of ${total}` : "Nothing matches";
    }
    if (more) {
      more.hidden = found <= limit;
      more.textContent = `Show all ${found.toLocaleString("en")}`;
    }
  }

  function sort(heading) {
    const numeric = original.some((row) => "sort" in row.cells[heading.cellIndex].dataset);
    const previous = heading.getAttribute("aria-sort");
    const descending = previous ? previous === "ascending" : numeric && !("lowFirst" in heading.dataset);
    const keyed = original.map((row) => {
      const cell = row.cells[heading.cellIndex];
      return { row, key: (numeric ? cell.dataset.sort : cell.textContent.trim()) ?? "" };
    });
    const order = numeric ? (a, b) => a - b : collator.compare;
    keyed.sort((a, b) => !a.key - !b.key || (descending ? order(b.key, a.key) : order(a.key, b.key)));
    body.append(...keyed.map(({ row }) => row));
    for (const other of all("[aria-sort]", table)) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    filter();
  }

  function showAll() {
    limit = Infinity;
    filter();
  }

  for (const heading of all("thead th:not([data-fixed])", table)) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sort(heading));
    heading.append(button);
  }
  more?.addEventListener("click", () => {
    const firstNew = limit;
    showAll();
    focus(all("tr:not(.unlisted)", body)[firstNew]);
  });
  table.addEventListener("reveal", () => {
    if (controls) for (const field of all("input, select", controls)) field.value = "";
    showAll();
  });
  if (controls) {
    controls.hidden = false;
    controls.addEventListener("input", filter);
  }
  filter();
}

// What would not fit the page's size budget is stored as gzip in base 64.
function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

// A feature with no section of its own opens under its row of the table.
let histograms = {};
function openRow(row) {
  if (row.nextElementSibling?.matches(".opened")) return;
  const [chart, noChart, leftOut] = document.getElementById("opened-row").content.cloneNode(true).children;
  const bars = histograms[row.id], pattern = chart.querySelector("tbody tr");
  const longest = Math.max(...(bars ?? []).flatMap(([, ...shares]) => shares)) || 1;
  for (const [name, ...shares] of bars ?? []) {
    const line = pattern.parentNode.appendChild(pattern.cloneNode(true));
    line.cells[0].textContent = name;
    all("i", line).forEach((bar, side) => {
      bar.style.width = `${80 * shares[side] / longest}%`;
      bar.nextSibling.data = shares[side].toLocaleString("en", { style: "percent", maximumSignificantDigits: 2 });
    });
  }
  pattern.remove();
  chart.querySelector("b").textContent = `Distributions of ${row.querySelector("a").textContent}`;
  const panel = row.parentNode.insertRow(row.sectionRowIndex + 1), cell = panel.insertCell();
  panel.className = "opened";
  cell.colSpan = [...row.cells].filter((own) => own.offsetWidth).length;
  cell.append(bars ? (bars.length ? chart : noChart) : leftOut);
}

function focus(part) {
  const control = part.querySelector(":scope > summary, :scope > th a") ?? Object.assign(part, { tabIndex: -1 });
  control.focus({ preventScroll: true });
}

function reveal(id) {
  const target = document.getElementById(id);
  for (const other of all(".current")) other.classList.remove("current");
  if (!target) return;
  target.classList.add("current");
  if (target.matches(".unlisted")) target.closest("table").dispatchEvent(new Event("reveal"));
  for (let part = target; part; part = part.parentElement) if (part.matches("details")) part.open = true;
  if (target.matches("tr")) {
    openRow(target);
    for (const row of [target.nextElementSibling, target]) row.scrollIntoView({ block: "nearest" });
  } else target.scrollIntoView();
  focus(target);
}

// A link may open parts above it, so the way back is to the link itself and not to a scroll position.
const departures = new Map();
function follow(link) {
  const id = link.getAttribute("href").slice(1), row = link.closest("tr");
  if (row?.id === id && row.nextElementSibling?.matches(".opened")) {
    row.nextElementSibling.remove();
    return setAddress(id, false);
  }
  if (hasAddress) {
    const key = Math.random();
    departures.set(key, { link, top: link.getBoundingClientRect().top });
    history.replaceState(key, "");
    history.pushState(null, "", `#${id}`);
  }
  reveal(id);
}

function comeBack({ state }) {
  if (!state) return reveal(location.hash.slice(1));
  const { link, top } = departures.get(state) ?? {};
  departures.delete(state);
  // After the browser has restored its own idea of the position.
  if (link?.offsetParent) requestAnimationFrame(() => {
    scrollBy(0, link.getBoundingClientRect().top - top);
    link.focus({ preventScroll: true });
  });
}

const addressOf = (id) => location.href.split("#")[0] + (id && `#${id}`);
function setAddress(id, isOpen) {
  if (hasAddress && (isOpen || location.hash === `#${id}`)) history.replaceState(null, "", addressOf(isOpen ? id : ""));
}

// The clipboard API is missing on plain HTTP and in a notebook's frame, where this older command works.
function copy(button, text) {
  const put = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const label = button.dataset.label ??= button.textContent;
  document.addEventListener("copy", put);
  button.textContent = document.execCommand("copy") ? "Copied" : "Could not copy";
  document.removeEventListener("copy", put);
  setTimeout(() => (button.textContent = label), 2000);
}

function addLinkButtons() {
  for (const heading of all("section[id] > h2, #groups > h2, .card[id] > summary > h3")) {
    const button = Object.assign(document.createElement("button"), { className: "copy-link", textContent: "Copy link" });
    button.dataset.link = heading.closest("[id]").id;
    button.ariaLive = "polite";
    heading.matches("h2") ? heading.append(button) : heading.parentNode.append(button);
  }
}

async function start() {
  for (const holder of all("[data-packed]")) holder.outerHTML = await unpack(holder.dataset.packed);
  for (const holder of all("[data-histograms]")) histograms = JSON.parse(await unpack(holder.dataset.histograms));
  if (hasAddress) addLinkButtons();
  reveal(location.hash.slice(1));
}

all("table.sortable").forEach(sortable);
const started = start();
new ResizeObserver(([{ target }]) => {
  const height = getComputedStyle(target).position === "sticky" ? target.offsetHeight : 0;
  document.documentElement.style.setProperty("--bar", `${height}px`);
}).observe(document.querySelector(".bar"));
addEventListener("popstate", (event) => started.then(() => comeBack(event)));
addEventListener("click", (event) => {
  const control = event.target.closest("a[href^='#'], [data-link], [data-copy], details[id] > summary");
  if (!control || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (control.matches("summary")) return setAddress(control.parentNode.id, !control.parentNode.open);
  event.preventDefault();
  if (control.matches("a")) return started.then(() => follow(control));
  if (control.dataset.link) return copy(control, addressOf(control.dataset.link));
  const blocks = [document.getElementById(control.dataset.copy), control.closest("details").querySelector("pre")];
  copy(control, blocks.filter(Boolean).map((block) => block.textContent).join("\n"));
});
addEventListener("keydown", (event) => {
  const search = document.querySelector(".controls input");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});
addEventListener("beforeprint", () => {
  const closed = all("details:not([open], .sql)");
  for (const part of closed) part.open = true;
  addEventListener("afterprint", () => closed.forEach((part) => (part.open = false)), { once: true });
});
