// Offset pagination for a list of known length.

import { formatCount } from "./format.js";
import { pager } from "./widgets.js";

export const PAGE_SIZE = 50;

/**
 * Returns `offset`, or the offset of the last page if the list has shrunk.
 * @param {number} offset
 * @param {number} total
 */
export const clampOffset = (offset, total) =>
  Math.min(offset, Math.max(Math.ceil(total / PAGE_SIZE) - 1, 0) * PAGE_SIZE);

/**
 * @param {number} offset
 * @param {number} total
 * @param {(offset: number) => void} goToOffset
 */
export function offsetPager(offset, total, goToOffset) {
  const end = Math.min(offset + PAGE_SIZE, total);
  return pager(
    `${formatCount(offset + 1)}–${formatCount(end)} of ${formatCount(total)}`,
    offset > 0 && (() => goToOffset(Math.max(offset - PAGE_SIZE, 0))),
    end < total && (() => goToOffset(end)),
  );
}
