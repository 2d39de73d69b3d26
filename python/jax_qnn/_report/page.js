// A click on a heading sorts its table: figures from the largest, and text from A. A second click reverses that.
for (const head of document.querySelectorAll("th")) {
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

// A click on a box, a bar or a finding goes to its layer's row.
document.addEventListener("click", (event) => {
  const row = document.getElementById("layer" + event.target.closest("[data-layer]")?.dataset.layer);
  if (!row) return;
  document.querySelector(".chosen")?.classList.remove("chosen");
  row.classList.add("chosen");
  row.scrollIntoView({ block: "center" });
});
