"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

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
    for (const row of body.rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every((word) => text.includes(word)) ||
        !choices.every((select) => select.value.split(" ").includes(row.dataset[select.name]));
      row.classList.toggle("beyond", !row.hidden && ++found > limit);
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
  more?.addEventListener("click", showAll);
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

// Sections beyond the page's size budget are stored as gzip, and opened here.
async function unpack(holder) {
  const bytes = Uint8Array.from(atob(holder.dataset.packed), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  holder.outerHTML = await new Response(stream).text();
}

function reveal(id) {
  const target = document.getElementById(id);
  if (!target) return;
  if (target.matches("tr[hidden], tr.beyond")) target.closest("table").dispatchEvent(new Event("reveal"));
  for (let part = target; part; part = part.parentElement) if (part.matches("details")) part.open = true;
  target.scrollIntoView();
  target.querySelector(":scope > summary")?.focus({ preventScroll: true });
}

// The clipboard API is missing on plain HTTP and in a notebook's frame, where this older command works.
function copy(button) {
  const blocks = [document.getElementById(button.dataset.copy), button.closest("details").querySelector("pre")];
  document.addEventListener("copy", (event) => {
    event.clipboardData.setData("text/plain", blocks.filter(Boolean).map((block) => block.textContent).join("\n"));
    event.preventDefault();
    button.nextElementSibling.textContent = "Copied.";
  }, { once: true });
  document.execCommand("copy");
}

all("table.sortable").forEach(sortable);
Promise.all(all("[data-packed]").map(unpack)).then(() => reveal(location.hash.slice(1)));
addEventListener("hashchange", () => reveal(location.hash.slice(1)));
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']"), button = event.target.closest("[data-copy]");
  if (button) copy(button);
  if (!link) return;
  // In a notebook's frame a fragment would resolve against the notebook's own address.
  if (location.protocol === "about:") event.preventDefault();
  reveal(link.getAttribute("href").slice(1));
});
addEventListener("keydown", (event) => {
  const search = document.querySelector(".controls input");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});
addEventListener("beforeprint", () => {
  const closed = all("details:not([open], .fold)");
  for (const part of closed) part.open = true;
  addEventListener("afterprint", () => closed.forEach((part) => (part.open = false)), { once: true });
});
