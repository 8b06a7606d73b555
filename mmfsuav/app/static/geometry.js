// Helpers for boxes of the form [x1, y1, x2, y2].

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
export const getSize = ([x1, y1, x2, y2]) => [x2 - x1, y2 - y1];
export const getCenter = ([x1, y1, x2, y2]) => [(x1 + x2) / 2, (y1 + y2) / 2];
export const getArea = ([x1, y1, x2, y2]) => Math.max(x2 - x1, 0) * Math.max(y2 - y1, 0);
export const windowToBbox = ([left, top, width, height]) => [left, top, left + width, top + height];
export const sortCorners = ([x1, y1, x2, y2]) => [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
export const expandBbox = (bbox, margin) => bbox.map((value, index) => value + (index < 2 ? -margin : margin));
export const clipBbox = (bbox, size) => sortCorners(bbox).map((value, index) => clamp(value, 0, size[index % 2]));
export const containsPoint = ([x1, y1, x2, y2], [x, y]) => x1 <= x && x <= x2 && y1 <= y && y <= y2;
export const intersects = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

export function computeIou(a, b) {
  if (!intersects(a, b)) return 0;
  const intersection = getArea([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return intersection / (getArea(a) + getArea(b) - intersection);
}

/** Translates `bbox` by `offset`, but no further than the edge of an image of `size`. */
export function translateBbox(bbox, offset, size) {
  const limited = offset.map((value, axis) => clamp(value, -bbox[axis], size[axis] - bbox[axis + 2]));
  return bbox.map((value, index) => value + limited[index % 2]);
}
