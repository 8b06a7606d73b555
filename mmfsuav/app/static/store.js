// The client's state: the server's last scene, with the unacknowledged commands applied to it.

import { clipBbox, computeIou, getSize } from './geometry.js';

const SAME_OBJECT_IOU = 0.5;
const DEFAULT_CLASS_NAME = 'object';
const EMPTY_SCENE = { classes: [], annotations: [], detections: [], plots: [], searchedWindows: [] };

export const generateId = (type) => `${type}/${crypto.randomUUID()}`;

export class Store {
  view = { image: 0, classId: null, step: 'annotate', viewport: null };
  scene = EMPTY_SCENE;
  classes = [];
  /** `{kind, id, classId, bbox, score, track}`. `kind` is 'annotation', 'rejected' or 'detection'. */
  boxes = [];
  selected = null;
  #detections = [];

  /** `send(command)` returns whether it was queued. `getPending()` returns the queue. */
  constructor(send, getPending) {
    Object.assign(this, { send, getPending });
  }

  /** The size of the displayed image, or null until its scene has arrived. */
  get imageSize() {
    return this.scene.image === this.view.image ? this.scene.size : null;
  }

  get selectedClass() {
    return this.getClass(this.view.classId) ?? this.classes[0];
  }

  get reviewBox() {
    return this.boxes.find((box) => box.isUnderReview);
  }

  get cell() {
    return this.view.step === 'count' ? this.scene.cell : null;
  }

  getClass(classId) {
    return this.classes.find(({ id }) => id === classId);
  }

  setScene(scene) {
    this.scene = scene;
    this.#detections = scene.detections.map(([x1, y1, x2, y2, label, score, track]) => (
      { kind: 'detection', classId: scene.classes[label].id, bbox: [x1, y1, x2, y2], score, track }
    ));
  }

  /** Rebuilds `classes` and `boxes`, and finds the selected box among them. */
  rebuild() {
    const isDisplayed = this.scene.image === this.view.image;
    const toBox = ({ id, classId, bbox, rejected, track }) => ({ kind: rejected ? 'rejected' : 'annotation', id, classId, bbox, track });
    const isSameObject = (a, b) => a.classId === b.classId && computeIou(a.bbox, b.bbox) > SAME_OBJECT_IOU;
    let boxes = isDisplayed ? [...this.#detections, ...this.scene.annotations.map(toBox)] : [];
    const { review } = this.scene;
    const reviewId = this.view.step === 'review' && review?.image === this.view.image ? review.id : null;
    if (reviewId && isDisplayed && !boxes.some(({ id }) => id === reviewId)) {
      boxes = [...boxes.filter((box) => box.id || !isSameObject(box, review)), { ...review, kind: 'detection' }];
    }
    this.classes = this.scene.classes.map((item) => ({ ...item }));
    for (const command of this.getPending()) {
      if (command.type === 'add_class' && !this.getClass(command.classId)) {
        this.classes.push({ id: command.classId, name: command.value, color: '#fff' });
      } else if (command.type === 'remove') {
        boxes = boxes.filter(({ id }) => id !== command.id);
      } else if (command.type === 'put' && command.image === this.view.image) {
        boxes = [...boxes.filter((box) => box.id !== command.id && !isSameObject(box, command)), toBox(command)];
        if (this.getClass(command.classId)) this.getClass(command.classId).size ??= getSize(command.bbox);
      }
    }
    this.boxes = boxes.map((box) => (reviewId && box.id === reviewId ? { ...box, isUnderReview: true } : box));
    // A refit moves a detection slightly. If it removes the selected one, nothing is selected.
    const { selected } = this;
    const isSelected = (box) => (selected.id ? box.id === selected.id : !box.id && isSameObject(box, selected));
    this.selected = (selected && !selected.isUnderReview ? this.boxes.find(isSelected) : null) ?? this.reviewBox ?? null;
  }

  /** Adds a class, or selects the one that has this name. */
  addClass(name, gesture) {
    const existing = this.classes.find((item) => item.name.toLowerCase() === name.toLowerCase());
    const classId = existing?.id ?? generateId('class');
    if (existing || this.send({ type: 'add_class', classId, value: name, gesture })) this.view.classId = classId;
  }

  /** Saves `box` as an annotation with `changes`. A detection gets its id here, not from the server. */
  putBox(box, changes = {}) {
    const id = box.id ?? generateId('annotation');
    const { bbox, classId, rejected = box.kind === 'rejected', gesture } = { ...box, ...changes };
    const command = { type: 'put', id, image: this.view.image, classId, rejected, gesture };
    if (box === this.selected) this.selected = { ...box, id };
    this.send({ ...command, bbox: clipBbox(bbox, this.imageSize) });
  }

  /** Annotates `bbox` with the selected class, which is created if there is none. */
  addBox(bbox) {
    const gesture = generateId('gesture');
    if (!this.selectedClass) this.addClass(DEFAULT_CLASS_NAME, gesture);
    if (this.selectedClass) this.putBox({ classId: this.selectedClass.id }, { bbox, gesture });
  }

  /** Removes an annotation, or rejects a detection. */
  deleteBox(box) {
    if (box.kind === 'detection') this.putBox(box, { rejected: true });
    else this.send({ type: 'remove', id: box.id });
  }
}
