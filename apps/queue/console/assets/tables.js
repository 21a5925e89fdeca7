// Tables, and lists that are searched, sorted and paged.

import { harmless } from "./actions.js";
import { get } from "./api.js";
import { h, show } from "./dom.js";
import { number } from "./format.js";
import { refresh } from "./live.js";
import { empty } from "./widgets.js";

/** @import { Children } from "./dom.js" */

const PAGE_SIZE = 50;

/**
 * A row is known by its first cell, and by those of the columns with `isKey`. The column without a title
 * has the row's buttons.
 * @template T @typedef {{ title: string, cell: (row: T) => Children, isKey?: boolean, isNumber?: boolean, sort?: string }} Column
 */

/** @param {Column<any>} column */
const kindOf = ({ title, isNumber }) => (title ? isNumber && "number" : "actions");

/** @param {Column<any>} column */
const plainHeading = (column) =>
  h("th", { class: kindOf(column), "aria-label": !column.title && "Actions" }, column.title);

/**
 * @template T
 * @param {Column<T>[]} columns @param {T[]} rows @param {string} ifEmpty @param {(column: Column<T>) => HTMLElement} [heading]
 */
export function table(columns, rows, ifEmpty, heading = plainHeading) {
  if (rows.length === 0) return empty(ifEmpty);
  const body = rows.map((row) => {
    // A narrow window shows each cell under its title.
    const cells = columns.map((it) =>
      h("td", { class: kindOf(it), "data-title": it.title }, it.cell(row)),
    );
    const key = cells.filter((_, index) => index === 0 || columns[index].isKey);
    return h("tr", { "data-key": JSON.stringify(key.map((cell) => cell.textContent)) }, cells);
  });
  const head = h("thead", {}, h("tr", {}, columns.map(heading)));
  return h("div", { class: "scroll" }, h("table", {}, head, h("tbody", { class: "rows" }, body)));
}

/** @param {string} text @param {(() => void) | false} back @param {(() => void) | false} onward */
export const pager = (text, back, onward) =>
  h(
    "div",
    { class: "row end pager" },
    h("span", {}, text),
    harmless("Previous", back),
    harmless("Next", onward),
  );

/** @param {string} label @param {string} value @param {(text: string) => void} search */
export function searchBox(label, value, search) {
  /** @type {HTMLInputElement} */
  const box = h("input", {
    type: "search",
    value,
    placeholder: label,
    "aria-label": label,
    input: () => search(box.value),
    // Enter would send a form around it.
    keydown: (event) =>
      event instanceof KeyboardEvent && event.key === "Enter" && event.preventDefault(),
  });
  return box;
}

/** @typedef {{ name: string, sort: string, sort_reverse: boolean, page: number, page_size: number }} Query */

/**
 * A list that outlasts Back and a reload. The server searches, sorts and pages it, unless `load` does.
 * @template T
 * @param {View} view @param {string} url @param {Column<T>[]} columns @param {string} ifEmpty
 * @param {object} traits
 * @param {[label: string, fields: string] | false} [traits.search]
 * @param {string} [traits.comesBy] The order that it has without sorting.
 * @param {Record<string, string | boolean>} [traits.filter]
 * @param {(query: Query) => Promise<Paged<T>>} [traits.load]
 */
export function listing(view, url, columns, ifEmpty, traits = {}) {
  const { search = ["Search by name", "name"], comesBy, filter } = traits;
  /** @type {Query} */
  const query = view.remember(url, {
    name: "",
    sort: comesBy ?? columns[0].sort ?? "",
    sort_reverse: false,
    page: 1,
    page_size: PAGE_SIZE,
  });
  const ask = (/** @type {Query} */ { sort, ...rest }) =>
    // Sorting is most of what a long list costs the server.
    get(url, {
      ...rest,
      ...(sort !== comesBy && { sort }),
      ...(search && { name_in: search[1] }),
      ...filter,
    });
  const heading = (/** @type {Column<T>} */ column) => {
    const { title, sort, isNumber } = column;
    if (!sort) return plainHeading(column);
    const order = query.sort === sort && (query.sort_reverse ? "descending" : "ascending");
    const resort = () =>
      Object.assign(query, {
        sort,
        sort_reverse: order ? !query.sort_reverse : !!isNumber,
        page: 1,
      });
    return h("th", { class: kindOf(column), "aria-sort": order }, harmless(title, resort));
  };
  const output = h("div");
  view.live(async () => {
    /** @type {Paged<T>} */
    const { items, page, page_count, filtered_count } = await (traits.load ?? ask)({ ...query });
    if (page > Math.max(page_count, 1)) {
      query.page = Math.max(page_count, 1);
      return refresh();
    }
    // From the page that was last asked for, which a slow server may not have sent yet.
    const turn = (/** @type {number} */ by) => () => (query.page = Math.max(query.page + by, 1));
    const text = `Page ${page} of ${number(page_count)}, ${number(filtered_count)} in all`;
    const rows = table(
      columns,
      items,
      query.name ? "Nothing matches the search." : ifEmpty,
      heading,
    );
    show(
      output,
      rows,
      page_count > 1 && pager(text, page > 1 && turn(-1), page < page_count && turn(1)),
    );
  });
  const narrow = (/** @type {string} */ name) => {
    Object.assign(query, { name, page: 1 });
    refresh();
  };
  return [search && searchBox(search[0], query.name, narrow), output];
}

/** For a `load` that has all rows. @template T @param {T[]} rows @param {Query} query @returns {Paged<T>} */
export const pageOf = (rows, { page, page_size }) => ({
  items: rows.slice((page - 1) * page_size, page * page_size),
  page,
  page_count: Math.ceil(rows.length / page_size),
  filtered_count: rows.length,
});

/** @param {string} text @param {string} searched */
export const contains = (text, searched) => text.toLowerCase().includes(searched.toLowerCase());
