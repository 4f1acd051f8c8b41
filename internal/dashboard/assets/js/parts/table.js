import { h } from "../dom.js";

// table takes its columns as [title, cell, class]. Where it has little room, each row's cells wrap, and none is left out.
// Those of class "labelled" then show their title, and those of class "whole" take a line of their own.
export function table(rows, keyOf, allColumns, kind) {
  const columns = allColumns.filter(Boolean);
  const header = columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title));
  const cell = (row) => ([title, content, kind]) => h("td", { class: kind, "data-label": kind?.includes("labelled") && title }, content(row));
  const body = rows.map((row) => h("tr", { key: keyOf(row) }, columns.map(cell(row))));
  return h("div.table", { class: kind }, h("table", h("thead", h("tr", header)), h("tbody", body)));
}

// isAimedAt reports whether the pointer or the keyboard is on a table's row.
export const isAimedAt = () => document.querySelector("tbody:hover, tbody :focus-visible") !== null;
