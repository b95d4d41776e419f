// A list of any length that scrolls with the page and holds only the rows in view.

import { fill, h, styled } from "../lib/dom.js";

const OVERSCAN_PX = 400;

/**
 * @template {{ key: string, height: number }} Row
 * @param {import("../lib/scope.js").Scope} scope @param {(row: Row) => HTMLElement} render
 * @param {(rows: Row[]) => void} onView Told which rows are there, each time they are drawn.
 */
export function virtualList(scope, render, onView) {
  const root = h("div", { class: "virtual", role: "rowgroup" });
  /** @type {Row[]} */
  let rows = [];
  /** @type {Map<string, HTMLElement>} */
  let mounted = new Map();

  /** @param {boolean} hasChanged Scrolling alone leaves the rows that are there as they are. */
  function draw(hasChanged) {
    const first = -root.getBoundingClientRect().top - OVERSCAN_PX;
    const last = first + innerHeight + 2 * OVERSCAN_PX;
    /** @type {typeof mounted} */
    const next = new Map();
    const inView = [];
    let top = 0;
    for (const row of rows) {
      if (top > last) break;
      if (top + row.height >= first) {
        const fresh = (!hasChanged && mounted.get(row.key)) || render(row);
        const element = mounted.get(row.key) ?? fresh;
        if (element !== fresh) fill(element, [...fresh.childNodes]);
        if (element.className !== fresh.className) element.className = fresh.className;
        element.dataset.key = row.key;
        next.set(row.key, styled(element, { top: `${top}px`, height: `${row.height}px` }));
        inView.push(row);
      }
      top += row.height;
    }
    fill(root, [...next.values()]);
    mounted = next;
    onView(inView);
  }

  for (const event of ["scroll", "resize"])
    addEventListener(event, () => draw(false), { signal: scope.signal, passive: true });
  /** @param {Row[]} all */
  function show(all) {
    rows = all;
    root.style.height = `${rows.reduce((sum, row) => sum + row.height, 0)}px`;
    draw(true);
  }
  return { root, show };
}
