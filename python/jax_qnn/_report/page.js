// A click on a heading sorts its table: figures from the largest, and text from A. A second click reverses that.
for (const head of document.querySelectorAll("th:has(button)")) {
  head.addEventListener("click", () => {
    const table = head.closest("table");
    const isFigure = head.classList.contains("figure");
    const descends = head.ariaSort ? head.ariaSort === "ascending" : isFigure;
    for (const other of table.querySelectorAll("th")) other.ariaSort = null;
    head.ariaSort = descends ? "descending" : "ascending";
    const order = (a, b) =>
      isFigure
        ? a.dataset.number - b.dataset.number
        : a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const rows = [...table.tBodies[0].rows];
    rows.sort((a, b) => (descends ? -1 : 1) * order(a.cells[head.cellIndex], b.cells[head.cellIndex]));
    for (const row of rows) table.tBodies[0].append(row);
  });
}

// A click on an op, a bar or a finding goes to its layer's row.
document.addEventListener("click", (event) => {
  const row = document.getElementById("layer" + event.target.closest("[data-layer]")?.dataset.layer);
  if (!row) return;
  choose(row);
  row.scrollIntoView({ block: "center" });
});

function choose(row) {
  document.querySelector(".chosen")?.classList.remove("chosen");
  row.classList.add("chosen");
  row.hidden = false;
}

// The tree is a flat table, in which each module's row comes before those inside it.
const modules = [...document.querySelectorAll("#modules tbody tr")];
const search = document.getElementById("search");
const toggleOf = (row) => row.querySelector("button");
const parents = new Map();
const lastAtDepth = [];
for (const row of modules) {
  parents.set(row, lastAtDepth[row.dataset.depth - 1]);
  lastAtDepth[row.dataset.depth] = row;
}

// Shows the rows of open modules; or during a search those that match, with their ancestors.
function refresh() {
  const words = search.value.trim().toLowerCase();
  const matches = (row) => [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(words));
  for (const row of modules) {
    const parent = parents.get(row);
    const isInsideOpen = !parent || (!parent.hidden && toggleOf(parent).ariaExpanded === "true");
    row.hidden = words ? !matches(row) : !isInsideOpen;
  }
  for (const row of modules.toReversed()) {
    if (!row.hidden && parents.get(row)) parents.get(row).hidden = false;
  }
  for (const box of document.querySelectorAll("#picture button")) {
    box.classList.toggle("unmatched", Boolean(words && modules[box.dataset.module]?.hidden));
  }
  for (const row of document.querySelectorAll("#layers tbody tr")) row.hidden = !matches(row);
}

// A click on a box gives it the picture's whole width, and opens its row. One on an ancestor goes back.
function zoom(button) {
  const box = button.parentElement;
  for (const other of document.querySelectorAll(".box")) {
    other.classList.toggle("aside", !other.contains(box) && !box.contains(other));
  }
  const row = modules[button.dataset.module];
  document.getElementById("picture").classList.toggle("zoomed", Boolean(row));
  for (let each = row; each; each = parents.get(each)) toggleOf(each).ariaExpanded &&= "true";
  refresh();
  if (row) choose(row);
}

if (search) {
  search.addEventListener("input", refresh);
  for (const button of document.querySelectorAll("#picture button")) button.addEventListener("click", () => zoom(button));
  for (const button of document.querySelectorAll("#modules [aria-expanded]")) {
    button.addEventListener("click", () => {
      button.ariaExpanded = button.ariaExpanded === "true" ? "false" : "true";
      refresh();
    });
  }
  refresh();
}
