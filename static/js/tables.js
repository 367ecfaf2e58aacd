// Sorts table[data-sortable] by its th[data-sort] columns. A cell's data-value overrides its text,
// and an empty one sorts last. The order is kept in the query string, under the table's id.

const collator = new Intl.Collator("en", { numeric: true });

function compareValues(first, second, direction) {
  if (first === "" || second === "") return (first === "") - (second === "");
  const difference = Number(first) - Number(second);
  return direction * (Number.isNaN(difference) ? collator.compare(first, second) : difference);
}

function sortTable(table, order) {
  const isDescending = order.startsWith("-");
  const headings = [...table.querySelectorAll("th[data-sort]")];
  const heading = headings.find((candidate) => candidate.dataset.sort === order.slice(Number(isDescending)));
  if (!heading) return;
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
  const getValue = ({ cells }) => cells[heading.cellIndex].dataset.value ?? cells[heading.cellIndex].textContent.trim();
  const body = table.tBodies[0];
  body.append(...[...body.rows].sort((first, second) => compareValues(getValue(first), getValue(second), isDescending ? -1 : 1)));
}

htmx.onLoad(() => {
  for (const table of document.querySelectorAll("table[data-sortable]")) {
    for (const heading of table.querySelectorAll("th[data-sort]:not(:has(button))")) {
      const button = Object.assign(document.createElement("button"), { type: "button" });
      button.append(...heading.childNodes);
      heading.append(button);
    }
    const order = new URLSearchParams(location.search).get(table.id);
    if (order) sortTable(table, order);
  }
});

document.addEventListener("click", ({ target }) => {
  const heading = target.closest("table[data-sortable] th[data-sort]");
  if (!heading) return;
  const table = heading.closest("table");
  const order = (heading.getAttribute("aria-sort") === "ascending" ? "-" : "") + heading.dataset.sort;
  sortTable(table, order);
  const url = new URL(location);
  url.searchParams.set(table.id, order);
  history.replaceState(history.state, "", url);
});
