// Converts mouse, trackpad and touch input on the canvas to edits and to viewport changes.

import { clipBbox, containsPoint, expandBbox, getCenter, intersects, translateBbox } from './geometry.js';

const HANDLE_PX = 9; // The distance within which an edge can be dragged.
const DRAG_THRESHOLD_PX = 4;
const GESTURE_GAP_MS = 250;

export class PointerInput {
  /** 'box', 'pan' or 'plot'. */
  tool = 'box';
  isSpacePressed = false;
  /** Whether the next drag replaces the box under review, even if it starts inside it. */
  isRedrawing = false;
  #wasDragged = false;
  #didDeselect = false;
  #drag = null;
  #clickedBox = null;
  #lastWheel = { time: -Infinity, isTrackpad: false };

  /** `onChange()` follows a change of the selection or the tool. */
  constructor(viewer, store, { onChange, showMessage }) {
    Object.assign(this, { viewer, store, onChange, showMessage });
    const { canvas } = viewer;
    canvas.addEventListener('pointerdown', (event) => this.#handlePress(event));
    canvas.addEventListener('pointermove', (event) => this.#handleMove(event));
    canvas.addEventListener('pointerup', () => this.#handleRelease());
    canvas.addEventListener('pointercancel', () => this.cancelDrag());
    canvas.addEventListener('click', (event) => this.#handleClick(event));
    canvas.addEventListener('contextmenu', (event) => event.preventDefault());
    canvas.addEventListener('wheel', (event) => this.#handleWheel(event), { passive: false });
  }

  selectTool(tool) {
    [this.tool, this.viewer.plotPoints] = [tool, []];
    this.onChange();
  }

  cancelDrag() {
    [this.#drag, this.viewer.draft] = [null, null];
    this.viewer.requestDraw();
  }

  finishPlot() {
    const points = this.viewer.plotPoints;
    if (points.length < 3) return;
    this.store.send({ type: 'add_plot', image: this.store.view.image, points });
    this.selectTool('box');
  }

  // Returns which of the selected box's four edges a drag from `point` moves, or null.
  #findEdges(point) {
    const bbox = this.tool === 'plot' || this.viewer.areBoxesHidden ? null : this.store.selected?.bbox;
    const margin = HANDLE_PX / this.viewer.zoom;
    if (!bbox || !containsPoint(expandBbox(bbox, margin), point)) return null;
    const edges = bbox.map((edge, index) => {
      const inwardDistance = (index < 2 ? 1 : -1) * (point[index % 2] - edge);
      return inwardDistance < Math.min(margin, Math.abs(edge - bbox[(index + 2) % 4]) / 4);
    });
    return edges.includes(true) ? edges : [true, true, true, true];
  }

  #handlePress(event) {
    document.activeElement.blur(); // Commits a typed class name before the box is drawn.
    if (!this.store.imageSize) return;
    this.viewer.canvas.setPointerCapture(event.pointerId);
    const start = this.viewer.toImagePoint(event);
    const isForcedPan = event.button > 0 || this.isSpacePressed;
    const edges = isForcedPan || this.isRedrawing ? null : this.#findEdges(start);
    const isPan = isForcedPan || (!edges && this.tool !== 'box');
    this.#drag = { start, edges, isPan, box: edges && this.store.selected, hasMoved: false };
    this.#wasDragged = isForcedPan;
  }

  #handleMove(event) {
    const { viewer, store } = this;
    const drag = this.#drag;
    const point = (viewer.pointer = viewer.toImagePoint(event));
    if (!drag) {
      const [edges, previous] = [this.isRedrawing ? null : this.#findEdges(point), viewer.hovered];
      viewer.hovered = this.tool === 'plot' ? null : viewer.findBox(point);
      const defaultCursor = this.tool === 'pan' || this.isSpacePressed ? 'grab' : viewer.hovered ? 'pointer' : 'crosshair';
      viewer.canvas.style.cursor = edges ? getDragCursor(edges) : defaultCursor;
      if (viewer.hovered !== previous || viewer.plotPoints.length) viewer.requestDraw();
      return;
    }
    const offset = point.map((value, axis) => value - drag.start[axis]);
    drag.hasMoved ||= Math.hypot(...offset) * viewer.zoom > DRAG_THRESHOLD_PX;
    if (!drag.hasMoved) return;
    this.#wasDragged = true;
    if (drag.isPan) {
      viewer.panBy(offset.map((value) => -value * viewer.zoom));
      return;
    }
    let bbox = [...drag.start, ...point];
    if (drag.edges?.includes(false)) bbox = drag.box.bbox.map((edge, index) => edge + drag.edges[index] * offset[index % 2]);
    else if (drag.edges) bbox = translateBbox(drag.box.bbox, offset, store.imageSize);
    viewer.draft = { box: drag.box && store.selected, bbox: clipBbox(bbox, store.imageSize) };
    viewer.requestDraw();
  }

  #handleRelease() {
    const { store } = this;
    const [drag, { draft }] = [this.#drag, this.viewer];
    this.cancelDrag();
    if (!drag || !draft) return;
    const { reviewBox } = store;
    if (drag.box) {
      store.selected = drag.box;
      store.putBox(drag.box, { bbox: draft.bbox });
    } else if (reviewBox && intersects(reviewBox.bbox, draft.bbox) && (this.isRedrawing || containsPoint(draft.bbox, getCenter(reviewBox.bbox)))) {
      store.putBox(reviewBox, { bbox: draft.bbox, rejected: false });
    } else {
      store.selected = null;
      store.addBox(draft.bbox);
    }
    this.isRedrawing = false;
    this.onChange();
  }

  #handleClick(event) {
    const { viewer, store } = this;
    if (this.#wasDragged || !store.imageSize) return;
    const point = viewer.toImagePoint(event);
    const isRepeat = event.detail > 1;
    if (this.tool === 'plot') {
      if (isRepeat && viewer.plotPoints.length > 2) this.finishPlot();
      else if (!isRepeat) viewer.plotPoints.push(point);
    } else if (isRepeat) {
      // The first click has annotated a missed object, or selected a detection to accept.
      const box = this.#clickedBox && store.selected;
      if (box?.kind === 'detection') store.putBox(box);
      else if (this.#didDeselect) this.#annotatePoint(point);
      this.#didDeselect = false;
    } else {
      this.#clickedBox = viewer.findBox(point);
      this.#didDeselect = !this.#clickedBox && Boolean(store.selected) && !store.selected.isUnderReview;
      store.selected = this.#clickedBox ?? store.reviewBox ?? null;
      if (!this.#clickedBox && !this.#didDeselect) this.#annotatePoint(point);
    }
    this.onChange();
  }

  #annotatePoint(point) {
    const { store } = this;
    if (this.tool !== 'box' || !containsPoint([0, 0, ...store.imageSize], point)) return;
    const size = store.selectedClass?.size;
    if (this.viewer.areBoxesHidden) this.showMessage('The boxes are hidden. Press H to show them.');
    else if (size) store.addBox([-0.5, -0.5, 0.5, 0.5].map((factor, index) => point[index % 2] + factor * size[index % 2]));
    else this.showMessage('Drag a box around the first object of a class. After that, one click is enough.');
  }

  // A pinch has `ctrlKey`. A mouse wheel scrolls in large vertical steps, and a trackpad does not.
  #handleWheel(event) {
    event.preventDefault();
    const isMouseStep = event.deltaMode !== 0 || (!event.deltaX && (Math.abs(event.deltaY) >= 50 || event.wheelDeltaY % 120 === 0));
    const isSameGesture = event.timeStamp - this.#lastWheel.time < GESTURE_GAP_MS;
    const isTrackpad = isSameGesture ? this.#lastWheel.isTrackpad : !isMouseStep;
    this.#lastWheel = { time: event.timeStamp, isTrackpad };
    if (isTrackpad && !event.ctrlKey) {
      this.viewer.panBy([event.deltaX, event.deltaY]);
    } else {
      const speed = event.deltaMode ? 0.06 : isTrackpad ? 0.01 : 0.002;
      this.viewer.zoomBy(Math.exp(-speed * event.deltaY), this.viewer.toImagePoint(event));
    }
  }
}

function getDragCursor([left, top, right, bottom]) {
  if (left && right) return 'move';
  return `${top ? 'n' : bottom ? 's' : ''}${left ? 'w' : right ? 'e' : ''}-resize`;
}
