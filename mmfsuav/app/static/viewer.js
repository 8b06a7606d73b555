// Draws an image's tiles, boxes and plots on a canvas, and converts screen to image coordinates.

import { clamp, containsPoint, expandBbox, getArea, getCenter, getSize, intersects, windowToBbox } from './geometry.js';

const TILE_SIZE = 512;
const MAX_CACHED_TILES = 300;
const MAX_ZOOM = 40;
const MIN_BOX_PX = 7; // A box that is smaller on the screen is drawn as a dot.
const SHADOW = '#000b';

export class Viewer {
  zoom = 1; // Screen pixels per image pixel.
  origin = [0, 0]; // The image point at the top left of the canvas.
  isFitted = true;
  areBoxesHidden = false;
  hovered = null;
  /** `{box, bbox}` while a box is dragged. `box` is null for a new one. */
  draft = null;
  plotPoints = [];
  pointer = null;
  #tiles = new Map();
  #frameRequest = null;

  /** `onMove()` follows a change of the viewport, and `onDraw(message)` each frame. */
  constructor(canvas, store, { onMove, onDraw }) {
    Object.assign(this, { canvas, store, onMove, onDraw });
    new ResizeObserver(() => (this.isFitted ? this.fitImage() : this.#handleMove())).observe(canvas);
  }

  get screenSize() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  /** The visible region as [left, top, width, height] in image pixels. */
  get viewport() {
    return [...this.origin, ...this.screenSize.map((length) => length / this.zoom)];
  }

  toImagePoint({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [clientX - left, clientY - top].map((value, axis) => this.origin[axis] + value / this.zoom);
  }

  toScreen(coordinates) {
    return coordinates.map((value, index) => (value - this.origin[index % 2]) * this.zoom);
  }

  fitImage() {
    if (this.store.imageSize) this.fitRegion([0, 0, ...this.store.imageSize], 0.98);
    this.isFitted = true;
  }

  /** Centers `bbox`, and zooms until it spans `fraction` of the canvas. */
  fitRegion(bbox, fraction) {
    const ratios = getSize(bbox).map((length, axis) => this.screenSize[axis] / length);
    this.zoom = Math.min(fraction * Math.min(...ratios), MAX_ZOOM) || 1;
    this.centerOn(bbox);
  }

  centerOn(bbox) {
    this.origin = getCenter(bbox).map((value, axis) => value - this.screenSize[axis] / this.zoom / 2);
    this.#handleMove();
  }

  panBy(screenOffset) {
    this.origin = this.origin.map((value, axis) => value + screenOffset[axis] / this.zoom);
    this.#handleMove();
  }

  zoomBy(factor, point = getCenter(windowToBbox(this.viewport))) {
    if (!this.store.imageSize) return;
    const minZoom = 0.5 * Math.min(...this.screenSize.map((length, axis) => length / this.store.imageSize[axis]));
    const zoom = clamp(this.zoom * factor, minZoom, MAX_ZOOM);
    this.origin = point.map((value, axis) => value - ((value - this.origin[axis]) * this.zoom) / zoom);
    this.zoom = zoom;
    this.#handleMove();
  }

  /** Returns the boxes in the viewport. */
  listVisibleBoxes() {
    const bounds = windowToBbox(this.viewport);
    return this.store.boxes.filter(({ bbox }) => intersects(bbox, bounds));
  }

  /** Returns the smallest box at `point`. A dot can be hit anywhere on its area. */
  findBox(point) {
    if (this.areBoxesHidden) return null;
    const boxes = this.store.boxes.filter(({ bbox }) => containsPoint(expandBbox(bbox, 3 / this.zoom), point));
    return boxes.sort((a, b) => getArea(a.bbox) - getArea(b.bbox))[0] ?? null;
  }

  requestDraw() {
    this.#frameRequest ??= requestAnimationFrame(() => {
      this.#frameRequest = null;
      const { canvas, store } = this;
      [canvas.width, canvas.height] = this.screenSize.map((length) => length * devicePixelRatio);
      const context = canvas.getContext('2d');
      context.scale(devicePixelRatio, devicePixelRatio);
      context.font = '600 12px system-ui, sans-serif';
      let message = (store.scene.image === store.view.image && store.scene.error) || 'Loading the image…';
      if (store.imageSize) {
        message = this.#drawTiles(context);
        this.#drawRegions(context);
        if (!this.areBoxesHidden) this.#drawBoxes(context);
        this.#drawInteraction(context);
      }
      this.onDraw(message);
    });
  }

  #handleMove() {
    this.isFitted = false;
    this.requestDraw();
    this.onMove();
  }

  // Coarser levels lie below the requested one until it has loaded. Returns a status message.
  #drawTiles(context) {
    const { imageSize, scene } = this.store;
    const maxLevel = Math.max(Math.ceil(Math.log2(Math.max(...imageSize) / TILE_SIZE)), 0);
    const targetLevel = clamp(Math.round(-Math.log2(this.zoom * devicePixelRatio) - 0.3), 0, maxLevel);
    const bounds = windowToBbox(this.viewport);
    let [drawnCount, pendingCount, error] = [0, 0, ''];
    context.imageSmoothingEnabled = this.zoom < 12;
    for (const level of new Set([maxLevel, Math.min(targetLevel + 1, maxLevel), targetLevel])) {
      const size = TILE_SIZE * 2 ** level;
      const [firstColumn, firstRow, endColumn, endRow] = bounds.map((value, index) => (
        (index < 2 ? Math.floor : Math.ceil)(clamp(value, 0, imageSize[index % 2]) / size)
      ));
      for (let row = firstRow; row < endRow; row++) {
        for (let column = firstColumn; column < endColumn; column++) {
          const url = `tile/${scene.image}/${level}/${column}/${row}?v=${scene.version}`;
          const tile = this.#getTile(url, level === targetLevel || level === maxLevel);
          error ||= tile?.error ?? '';
          if (!tile?.bitmap) {
            pendingCount++;
            continue;
          }
          const bbox = windowToBbox([column * size, row * size, tile.bitmap.width * 2 ** level, tile.bitmap.height * 2 ** level]);
          const [x1, y1, x2, y2] = this.toScreen(bbox).map(Math.round);
          context.drawImage(tile.bitmap, x1, y1, x2 - x1, y2 - y1);
          drawnCount++;
        }
      }
    }
    return error || (pendingCount && !drawnCount ? 'Loading the image…' : '');
  }

  // The map's insertion order is the order of last use.
  #getTile(url, shouldLoad) {
    if (!this.#tiles.has(url) && !shouldLoad) return null;
    const tile = this.#tiles.get(url) ?? this.#loadTile(url);
    this.#tiles.delete(url);
    this.#tiles.set(url, tile);
    if (this.#tiles.size > MAX_CACHED_TILES) this.#tiles.delete(this.#tiles.keys().next().value);
    return tile;
  }

  #loadTile(url) {
    const tile = {};
    fetch(url)
      .then(async (response) => {
        if (response.ok) tile.bitmap = await createImageBitmap(await response.blob());
        else if (response.status === 422) tile.error = await response.text();
        this.requestDraw();
      })
      .catch(() => this.#tiles.delete(url)); // The server is down, so the next frame retries.
    return tile;
  }

  #drawRegions(context) {
    const { scene, cell, view, imageSize } = this.store;
    const shadeOutside = (windows, color) => {
      const path = this.#createRectangle([0, 0, ...imageSize]);
      for (const window of windows) path.addPath(this.#createRectangle(windowToBbox(window)));
      context.fillStyle = color;
      context.fill(path, 'evenodd');
    };
    if (scene.searchedWindows.length) shadeOutside(scene.searchedWindows, '#0005');
    if (cell?.image === view.image) {
      shadeOutside([cell.window], '#0009');
      strokePath(context, this.#createRectangle(windowToBbox(cell.window)), 'white', 1.5);
      return;
    }
    for (const { title, rings } of scene.plots) {
      for (const ring of rings) strokePath(context, this.#createPolyline(ring), 'white', 1.5);
      const [x, y] = this.toScreen(rings[0].toSorted((a, b) => a[1] - b[1] || a[0] - b[0])[0]);
      drawText(context, title, x + 6, y + 16);
    }
  }

  // Outlines lie outside their box, so that they never cover a small object.
  #drawBoxes(context) {
    const boxes = this.listVisibleBoxes().filter((box) => box !== this.draft?.box);
    for (const [, group] of Map.groupBy(boxes, ({ kind, classId }) => `${kind} ${classId}`)) {
      const [{ kind, classId }] = group;
      const color = kind === 'rejected' ? '#c8ced6' : this.store.getClass(classId)?.color;
      const [inner, outer] = [new Path2D(), new Path2D()];
      for (const { bbox, track } of group) {
        const [x1, y1, x2, y2] = this.toScreen(bbox);
        if (Math.max(x2 - x1, y2 - y1) < MIN_BOX_PX) {
          const size = kind === 'annotation' ? 5 : boxes.length > 5000 ? 2 : 4;
          const [x, y] = [(x1 + x2 - size) / 2, (y1 + y2 - size) / 2];
          context.fillStyle = kind === 'annotation' ? 'white' : SHADOW;
          if (size > 2) context.fillRect(x - 1.5, y - 1.5, size + 3, size + 3);
          context.fillStyle = color;
          context.fillRect(x, y, size, size);
          continue;
        }
        inner.rect(x1 - 1.5, y1 - 1.5, x2 - x1 + 3, y2 - y1 + 3);
        outer.rect(x1 - 3.5, y1 - 3.5, x2 - x1 + 7, y2 - y1 + 7);
        if (track && x2 - x1 > 16) drawText(context, track, x1, y1 - 7);
      }
      context.setLineDash(kind === 'rejected' ? [4, 3] : []);
      if (kind === 'annotation') strokePath(context, outer, 'white', 2);
      strokePath(context, inner, color, kind === 'annotation' ? 2.5 : 1.8, kind !== 'annotation');
    }
    context.setLineDash([]);
  }

  #drawInteraction(context) {
    const { draft, hovered, plotPoints } = this;
    const { selected, reviewBox } = this.store;
    if (plotPoints.length) {
      context.setLineDash([6, 4]);
      strokePath(context, this.#createPolyline([...plotPoints, this.pointer ?? plotPoints[0], plotPoints[0]]), 'white', 1.5);
      context.setLineDash([]);
      for (const point of plotPoints) drawHandle(context, ...this.toScreen(point));
    }
    if (draft) strokePath(context, this.#createRectangle(draft.bbox), 'white', 1.5);
    if (this.areBoxesHidden) return;
    // In an audit, a center mark shows on which side of the cell's border an object counts.
    const { cell, view } = this.store;
    for (const { kind, bbox } of cell?.image === view.image ? this.listVisibleBoxes() : []) {
      const [x, y] = getCenter(bbox);
      const [x1, y1, x2, y2] = windowToBbox(cell.window);
      const isInside = x1 <= x && x < x2 && y1 <= y && y < y2;
      const isOnBorder = !(x1 <= bbox[0] && bbox[2] <= x2 && y1 <= bbox[1] && bbox[3] <= y2);
      if (isInside && isOnBorder && kind !== 'rejected') drawHandle(context, ...this.toScreen([x, y]));
    }
    if (hovered && hovered !== selected && !draft) {
      const path = this.#createRectangle(expandBbox(hovered.bbox, 2 / this.zoom));
      context.fillStyle = '#fff3';
      context.fill(path);
      strokePath(context, path, this.store.getClass(hovered.classId)?.color, 3);
    }
    if (reviewBox && !draft) {
      const [path, [x, y]] = [new Path2D(), this.toScreen(getCenter(reviewBox.bbox))];
      path.arc(x, y, (Math.hypot(...getSize(reviewBox.bbox)) * this.zoom) / 2 + 18, 0, 2 * Math.PI);
      strokePath(context, path, '#ffe600', 3);
    }
    if (selected && !draft) {
      const [x1, y1, x2, y2] = expandBbox(this.toScreen(selected.bbox), 3);
      for (const x of [x1, x2]) for (const y of [y1, y2]) drawHandle(context, x, y);
    }
  }

  #createRectangle(bbox) {
    const [x1, y1, x2, y2] = this.toScreen(bbox);
    return new Path2D(`M${x1} ${y1}H${x2}V${y2}H${x1}Z`);
  }

  #createPolyline(points) {
    return new Path2D(`M${points.map((point) => this.toScreen(point).join(' ')).join('L')}`);
  }
}

// The shadow keeps a line visible on any background.
function strokePath(context, path, color, lineWidth, hasShadow = true) {
  if (hasShadow) Object.assign(context, { strokeStyle: SHADOW, lineWidth: lineWidth + 1.5 }).stroke(path);
  Object.assign(context, { strokeStyle: color, lineWidth }).stroke(path);
}

function drawHandle(context, x, y) {
  Object.assign(context, { fillStyle: 'black' }).fillRect(x - 4, y - 4, 8, 8);
  Object.assign(context, { fillStyle: 'white' }).fillRect(x - 3, y - 3, 6, 6);
}

function drawText(context, text, x, y) {
  context.save();
  context.setLineDash([]);
  Object.assign(context, { strokeStyle: 'black', fillStyle: 'white', lineWidth: 3, lineJoin: 'round' });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
  context.restore();
}
