// Links to other pages. A report is never rewritten and may be sent alone, so it holds none. Where its address shows
// that it is still in its model's folder, it reads the list of pages there. The list is a stylesheet, since a page on
// disk cannot read JSON, and a script would run whatever had that name.
{
  const bar = document.querySelector("nav.links"), date = bar.dataset.date;
  const NIGHT = /^\d{4}-\d\d-\d\d\/report\.html$/, DECISION = /^gate\/\d{4}-\d\d-\d\d\/(earlier\/\d+\/)?report\.html$/;
  const dateOf = (page) => page.match(/[\d-]{10}/)[0];

  const listed = (folder, name) => new Promise((resolve) => {
    const value = () => getComputedStyle(document.documentElement).getPropertyValue(`--skewcheck-${name}`);
    // The query keeps a host's cache from hiding the newest night.
    const href = `${folder}skewcheck-links.css?${Date.now()}`;
    const sheet = Object.assign(document.createElement("link"), { rel: "stylesheet", href });
    sheet.onload = sheet.onerror = () => {
      resolve(value().match(/[\w./-]+/g) ?? []);
      sheet.remove();
    };
    document.head.append(sheet);
  });

  // Rows of [words, page, rel] for a page's place in its model's folder. Those with no page are left out.
  const neighbours = (here, pages) => {
    const nights = pages.filter((page) => NIGHT.test(page)), decisions = pages.filter((page) => DECISION.test(page));
    const night = nights.find((page) => dateOf(page) === date);
    if (DECISION.test(here)) {
      const at = decisions.indexOf(here), [before, after] = at < 0 ? [] : [decisions[at - 1], decisions[at + 1]];
      const evidence = nights.findLast((page) => dateOf(page) <= date);
      return [
        [evidence && `Check of ${dateOf(evidence)}`, evidence],
        ["← Earlier decision", before, "prev"],
        ["Later decision →", after, "next"],
      ];
    }
    const own = decisions.filter((page) => dateOf(page) === date);
    const before = nights.findLast((page) => dateOf(page) < date), after = nights.find((page) => dateOf(page) > date);
    return [
      ["Full check", here !== night && night],
      [own.length > 1 ? `Gate, ${own.length} decisions` : "Gate decision", own.at(-1)],
      [before && `← ${dateOf(before)}`, before, "prev"],
      [after && `${dateOf(after)} →`, after, "next"],
    ];
  };

  const link = async (here) => {
    const home = "../".repeat(here.split("/").length - 1), pages = await listed(home, "model");
    if (!pages.length) return;
    const rows = [["All models", (await listed(`${home}../`, "overview")).includes("index.html") && "../index.html"]];
    if (date) rows.push(["History", pages.includes("index.html") && "index.html"], ...neighbours(here, pages));
    const steps = document.createElement("span");
    for (const [textContent, page, rel = ""] of rows.filter(([, page]) => page)) {
      const anchor = Object.assign(document.createElement("a"), { textContent, href: home + page, rel });
      // From night to night, the reader stays with the same feature or fault.
      if (rel) anchor.onclick = () => void (anchor.hash = /^#(feature|fault)-/.test(location.hash) ? location.hash : "");
      (rel ? steps : bar).append(anchor);
      bar.append(steps);
      bar.hidden = false;
    }
  };

  // Some hosts drop ".html" from addresses.
  const place = date && location.pathname.match(`/((?:gate/)?${date}/(?:partial/|earlier/\\d+/)?)report(?:\\.html)?$`);
  if (place) link(`${place[1]}report.html`);
  else if ("index" in bar.dataset && /\/(index(\.html)?)?$/.test(location.pathname)) link("index.html");

  // If every job has stopped, nothing rewrites the page to say so.
  for (const part of document.querySelectorAll("[data-overdue-from]")) {
    if (Date.now() >= Date.parse(part.dataset.overdueFrom)) part.dataset.overdue = "";
  }
}
