// A table of data, which sorts and downloads.

import { add, button, folded, make, save, visible } from "./dom.js";

const MOST_DRAWN = 500;
const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const collator = new Intl.Collator(undefined, { numeric: true });

export function dataTable({ columns, rows, total }, name = "table") {
  const isNumeric = columns.map((_, at) => rows.every((row) => row[at] === null || NUMBER.test(row[at])));
  const [head, body, sorted] = [make("tr"), make("tbody"), [...rows]];
  const cell = (text, at) => make(isNumeric[at] ? "td.right" : "td", visible(text ?? ""));
  const draw = () => body.replaceChildren(...sorted.slice(0, MOST_DRAWN).map((row) => make("tr", ...row.map(cell))));
  columns.forEach((column, at) => {
    const sort = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const each of head.children) each.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const compare = (a, b) => (isNumeric[at] && a - b) || collator.compare(a, b);
      sorted.sort(({ [at]: a }, { [at]: b }) =>
        a === null || b === null ? Number(a === null) - Number(b === null) : sign * compare(a, b),
      );
      draw();
    };
    const heading = add(head, make(isNumeric[at] ? "th.right" : "th", button("button.link", column || "index", sort)));
  });
  draw();
  const count = (number) => number.toLocaleString("en");
  const isPart = total > rows.length;
  const size = isPart
    ? `The first ${count(rows.length)} of ${count(total)} rows`
    : `${count(total)} row${total === 1 ? "" : "s"}`;
  const download = () => save(new Blob(["\ufeff", csv([columns, ...sorted])]), `${name}.csv`);
  const grid = make("div.table", make("table", make("thead", head), body));
  const caption = make(
    "p.caption",
    `${size}${rows.length > MOST_DRAWN ? `, ${MOST_DRAWN} shown` : ""} · `,
    button("button.link", isPart ? "Download these" : "Download", download),
  );
  return make("div.data", folded(grid, Math.min(rows.length, MOST_DRAWN), "rows"), caption);
}

/** A spreadsheet would run text that looks like a formula, so that gets an apostrophe. */
function csv(rows) {
  const field = (text) =>
    (/^\s*[=+\-@]|^[\t\r]/.test(text) && !NUMBER.test(text) ? `'${text}` : text).replaceAll('"', '""');
  return rows.map((row) => `${row.map((text) => `"${field(text ?? "")}"`).join(",")}\r\n`).join("");
}
