// Connects the store, the viewer and the server-rendered panels, and defines the user's actions.

import { Connection } from './connection.js';
import { createElement, getElement, patchChildren, patchHtml } from './dom.js';
import { clamp, containsPoint, expandBbox, getCenter, getSize, translateBbox, windowToBbox } from './geometry.js';
import { listenForKeys } from './keyboard.js';
import { PointerInput } from './pointer.js';
import { generateId, Store } from './store.js';
import { Viewer } from './viewer.js';

const VIEWPORT_DELAY_MS = 150;
const ARMING_DELAY_MS = 300; // A question cannot be answered before it could have been seen.
const TOAST_DURATION_MS = 6000;
const MAX_LISTED_BOXES = 100;
const MAX_PLOT_FILE_MB = 100;

const imageList = getElement('image-list');
const dialog = getElement('confirmation');
const connection = new Connection(() => store.view, handleReply);
const store = new Store(sendCommand, () => connection.pending);
const viewer = new Viewer(getElement('viewer'), store, { onMove: handleViewportMove, onDraw: renderOverlays });
const pointer = new PointerInput(viewer, store, { onChange: render, showMessage });

let viewportTimer = null;
let armingTimer = null;
let questionKey = null;
let fittedImage = null; // The index of the image that the viewport was last set for.
let lastSelectedTop = -1;
let currentThumbnail = null;
let nudge = null;
let listedBoxes = [];
let confirmedAction = null;

// Server communication

function sendCommand(command) {
  const isOnline = connection.state === 'online';
  if (isOnline) connection.send(command);
  else showMessage('That was not saved, because the server is not responding.');
  store.rebuild();
  render();
  return isOnline;
}

function handleReply(reply) {
  if (reply?.focus) applyFocus(reply.focus);
  if (reply?.scene) store.setScene(reply.scene);
  for (const [id, html] of Object.entries(reply?.fragments ?? {})) patchHtml(getElement(id), html);
  if (reply?.messages.length) {
    reply.messages.forEach(showMessage);
    for (const input of document.querySelectorAll('input[data-action]:not(:focus)')) {
      Object.assign(input, { value: input.defaultValue, checked: input.defaultChecked });
    }
  }
  if (reply?.scene && store.imageSize && fittedImage !== store.view.image) {
    fittedImage = store.view.image;
    viewer.fitImage();
  }
  if (reply?.scene || reply?.focus || reply?.fragments) {
    store.rebuild();
    armQuestion();
    render();
  }
  renderConnection();
  if (reply?.fragments?.thumbnails) scrollToThumbnail();
}

function handleViewportMove() {
  clearTimeout(viewportTimer);
  viewportTimer = setTimeout(() => {
    viewportTimer = null;
    updateView({ viewport: viewer.isFitted ? null : viewer.viewport });
  }, VIEWPORT_DELAY_MS);
}

// Navigation

function updateView(changes) {
  if (changes.image !== undefined && changes.image !== store.view.image) {
    pointer.cancelDrag();
    [store.selected, store.view.viewport, viewer.plotPoints, viewer.hovered, fittedImage] = [null, null, [], null, null];
    if (changes.image === store.scene.image) {
      store.view.image = changes.image;
      fittedImage = changes.image;
      viewer.fitImage();
    }
  }
  Object.assign(store.view, changes);
  sessionStorage.view = JSON.stringify({ ...store.view, viewport: null, path: location.pathname });
  store.rebuild();
  render();
  connection.requestSync();
}

/** Shows `bbox` of an image. `mode` is 'cell', 'object', or 'reveal' to move only if necessary. */
function applyFocus({ bbox, mode, ...view }) {
  const isSameImage = view.image === store.view.image;
  store.selected = null;
  pointer.isRedrawing = false;
  updateView(view);
  if (!bbox) return;
  if (mode === 'reveal') {
    if (isSameImage && !containsPoint(windowToBbox(viewer.viewport), getCenter(bbox))) viewer.centerOn(bbox);
    return;
  }
  fittedImage = view.image;
  viewer.fitRegion(bbox, mode === 'cell' ? 0.8 : 0.1);
}

function selectImage(index) {
  updateView({ image: clamp(index, 0, imageList.length - 1) });
}

function selectAdjacentBox(step) {
  const boxes = sortInReadingOrder(viewer.listVisibleBoxes());
  const index = boxes.indexOf(store.selected);
  const nextIndex = index >= 0 ? index + step : boxes.findLastIndex(({ bbox }) => bbox[1] <= lastSelectedTop) + (step > 0);
  store.selected = boxes.at(nextIndex % boxes.length) ?? null;
  lastSelectedTop = store.selected?.bbox[1] ?? -1;
}

const sortInReadingOrder = (boxes) => boxes.sort((a, b) => a.bbox[1] - b.bbox[1] || a.bbox[0] - b.bbox[0]);

// Questions: the review item and the audit cell

function armQuestion() {
  const key = store.scene.review?.id ?? (store.scene.cell && JSON.stringify(store.scene.cell));
  const isAnswerPending = connection.pending.some(({ type }) => ['answer', 'skip', 'confirm_cell'].includes(type));
  if (isAnswerPending || key === questionKey) return;
  questionKey = key;
  document.body.classList.remove('armed');
  clearTimeout(armingTimer);
  if (key) armingTimer = setTimeout(() => document.body.classList.add('armed'), ARMING_DELAY_MS);
}

function answerQuestion(command) {
  if (!document.body.classList.contains('armed') || !sendCommand(command)) return;
  document.body.classList.remove('armed');
  questionKey = null;
}

function answerReview(type, value) {
  if (store.scene.review) answerQuestion({ type, id: store.scene.review.id, value });
}

// Actions, by the `data-action` of an element or from keyboard.js. Any other is a server command.

function editSelectedBox(changes) {
  const box = store.selected;
  if (!box) return;
  store.putBox(box, changes);
  store.selected = store.reviewBox ?? null;
}

const actions = {
  previous_image: () => selectImage(store.view.image - 1),
  next_image: () => selectImage(store.view.image + 1),
  select_image: ({ image }) => selectImage(Number(image)),
  select_step: ({ step }) => updateView({ step }),
  select_class: ({ classId }) => updateView({ classId }),
  select_tool: ({ tool }) => pointer.selectTool(tool),
  select_box_tool: () => pointer.selectTool('box'),
  select_plot_tool: () => pointer.selectTool('plot'),
  toggle_boxes: () => (viewer.areBoxesHidden = !viewer.areBoxesHidden),
  toggle_done: () => document.querySelector('[data-action=set_done]')?.click(),
  fit_image: () => viewer.fitImage(),
  zoom_in: () => viewer.zoomBy(1.4),
  zoom_out: () => viewer.zoomBy(1 / 1.4),
  previous_box: () => selectAdjacentBox(-1),
  next_box: () => selectAdjacentBox(1),
  select_box: ({ index }) => (store.selected = listedBoxes[index]),
  accept_box: () => editSelectedBox({ rejected: false }),
  reject_box: () => editSelectedBox({ rejected: true }),
  delete_box() {
    if (store.selected) store.deleteBox(store.selected);
    store.selected = store.reviewBox ?? null;
  },
  choose_class({ index }) {
    const classId = store.classes[index]?.id;
    if (classId && store.selected) editSelectedBox({ classId, rejected: false });
    else if (classId) updateView({ classId });
  },
  nudge({ direction, isResize }) {
    const box = store.selected;
    if (!box) return viewer.panBy(direction.map((value) => 80 * value));
    const offset = direction.map((value) => value * clamp(1 / viewer.zoom, 1, Math.max(Math.min(...getSize(box.bbox)) / 20, 1)));
    const resized = box.bbox.map((value, index) => (index < 2 ? value : Math.max(value + offset[index - 2], box.bbox[index - 2] + 2)));
    const gesture = box.id && nudge?.id === box.id ? nudge.gesture : generateId('gesture');
    store.putBox(box, { bbox: isResize ? resized : translateBbox(box.bbox, offset, store.imageSize), gesture });
    nudge = { id: store.selected?.id, gesture };
  },
  submit: () => (pointer.tool === 'plot' ? pointer.finishPlot() : actions.confirm_cell()),
  cancel() {
    store.selected = store.reviewBox ?? null;
    pointer.isRedrawing = false;
    pointer.cancelDrag();
    pointer.selectTool('box');
  },
  answer_yes: () => answerReview('answer', true),
  answer_no: () => answerReview('answer', false),
  skip: () => answerReview('skip'),
  show_review_item() {
    const { image, bbox, classId } = store.scene.review;
    applyFocus({ image, bbox, classId, mode: 'object' });
  },
  fix_box() {
    if (!store.scene.review) return;
    actions.show_review_item();
    viewer.fitRegion((store.reviewBox ?? store.scene.review).bbox, 0.3);
    pointer.selectTool('box');
    pointer.isRedrawing = true;
    showMessage('Drag a new box around the object, then press Y.');
  },
  confirm_cell() {
    const { cell } = store;
    if (cell?.image === store.view.image) answerQuestion({ type: 'confirm_cell', index: cell.index });
  },
  show_cell: () => applyFocus({ image: store.cell.image, bbox: windowToBbox(store.cell.window), mode: 'cell' }),
  show_region: ({ image, bbox }) => applyFocus({ image: Number(image), bbox: bbox.split(',').map(Number), mode: 'cell' }),
  choose_plot_file: () => getElement('plot-file').click(),
  close_dialog: () => dialog.close(),
  confirm_dialog() {
    dialog.close();
    confirmedAction();
  },
};

function runAction(action, parameters = {}) {
  if (action !== 'nudge') nudge = null;
  if (action in actions) actions[action](parameters);
  else sendCommand({ type: action, image: store.view.image, ...parameters });
  render();
}

// Rendering of what only the client knows

function showMessage(text) {
  const toasts = getElement('toasts');
  for (const toast of [...toasts.children]) if (toast.textContent === text) toast.remove();
  const toast = toasts.appendChild(createElement('div', {}, text));
  setTimeout(() => toast.remove(), TOAST_DURATION_MS);
}

function render() {
  const { view } = store;
  document.body.dataset.step = view.step;
  imageList.selectedIndex = view.image;
  for (const tab of document.querySelectorAll('[role=tab]')) tab.ariaSelected = tab.dataset.step === view.step;
  for (const button of document.querySelectorAll('header [data-tool]')) button.ariaPressed = button.dataset.tool === pointer.tool;
  document.querySelector('[data-action=toggle_boxes]').ariaPressed = viewer.areBoxesHidden;
  getElement('plot-hint').hidden = pointer.tool !== 'plot';
  if (!store.boxes.includes(viewer.hovered)) viewer.hovered = null;
  renderObjectList();
  viewer.requestDraw();
}

function renderConnection() {
  const banner = getElement('offline');
  const count = connection.pending.length;
  const cause = {
    offline: 'The server is not responding. Editing resumes when it does.',
    denied: 'The server has restarted. Open the new address that it printed.',
  }[connection.state];
  const unsaved = count ? `Your last ${count > 1 ? `${count} edits are` : 'edit is'} not saved.` : 'All your edits are saved.';
  banner.hidden = !cause;
  if (cause) banner.textContent = `${cause} ${unsaved}`;
}

function renderOverlays(message) {
  getElement('stage-message').textContent = message;
  const menu = getElement('box-menu');
  const box = store.selected;
  menu.hidden = !box || box.isUnderReview || Boolean(viewer.draft) || viewer.areBoxesHidden;
  if (menu.hidden) return;
  getElement('box-label').textContent = `${store.getClass(box.classId)?.name} ${box.score?.toFixed(2) ?? ''}`;
  const [accept, reject, remove] = menu.querySelectorAll('button');
  [accept.hidden, reject.hidden, remove.hidden] = ['annotation', 'rejected', 'detection'].map((kind) => kind === box.kind);
  const [x1, y1, x2, y2] = expandBbox(viewer.toScreen(box.bbox), 14);
  const [width, height] = viewer.screenSize;
  const top = y2 + menu.offsetHeight < height ? y2 : y1 - menu.offsetHeight;
  menu.style.left = `${clamp((x1 + x2 - menu.offsetWidth) / 2, 4, width - menu.offsetWidth - 4)}px`;
  menu.style.top = `${clamp(top, 4, height - menu.offsetHeight - 4)}px`;
}

function renderObjectList() {
  if (store.view.step !== 'annotate') return;
  const boxes = viewer.listVisibleBoxes();
  listedBoxes = sortInReadingOrder(boxes).slice(0, MAX_LISTED_BOXES);
  const suffix = boxes.length > MAX_LISTED_BOXES ? ` (the first ${MAX_LISTED_BOXES})` : '';
  getElement('object-heading').textContent = boxes.length ? `Boxes in view${suffix}` : '';
  const rows = listedBoxes.map((box, index) => {
    const { name, color } = store.getClass(box.classId) ?? {};
    const size = getSize(box.bbox).map(Math.round).join('×');
    const detail = { annotation: 'yours', rejected: 'rejected', detection: box.score?.toFixed(2) }[box.kind];
    const row = createElement(
      'button',
      { ariaCurrent: box === store.selected ? 'true' : null },
      createElement('i', { className: `sample ${box.kind}`, style: `--color: ${color}` }),
      `${name}${box.track ? ` #${box.track}` : ''}`,
      createElement('span', { className: 'muted' }, `${size} px · ${detail}`),
    );
    Object.assign(row.dataset, { action: 'select_box', index });
    return row;
  });
  patchChildren(getElement('objects'), createElement('div', {}, ...rows));
}

function scrollToThumbnail() {
  const thumbnail = document.querySelector('.thumbnail[aria-current]');
  if (thumbnail !== currentThumbnail) thumbnail?.scrollIntoView({ block: 'nearest', inline: 'nearest' });
  currentThumbnail = thumbnail;
}

// Events of the panels

addEventListener('click', (event) => {
  const element = event.target.closest('[data-action]:not(input)');
  // After a mouse click, Enter and Space must reach the viewer and not the control.
  if (event.detail) event.target.closest('button, a, summary')?.blur();
  if (!element || (event.detail > 1 && element.matches('.guarded'))) return;
  const { action, confirm, ...parameters } = element.dataset;
  if (confirm) {
    confirmedAction = () => runAction(action, parameters);
    getElement('confirmation-text').textContent = confirm;
    dialog.showModal();
  } else {
    runAction(action, parameters);
  }
});

addEventListener('change', async ({ target }) => {
  if (target === imageList) {
    selectImage(imageList.selectedIndex);
    imageList.blur();
  } else if (target.id === 'new-class') {
    const name = target.value.trim();
    target.value = '';
    if (name) store.addClass(name);
    updateView({});
  } else if (target.id === 'plot-file') {
    const [file] = target.files;
    if (file.size > MAX_PLOT_FILE_MB * 2 ** 20) showMessage(`${file.name} is larger than ${MAX_PLOT_FILE_MB} MB.`);
    else sendCommand({ type: 'import_plots', name: file.name, content: await readAsBase64(file) });
    target.value = '';
  } else if (target.dataset.action) {
    const { action, ...parameters } = target.dataset;
    const value = { range: target.valueAsNumber, checkbox: target.checked }[target.type] ?? target.value;
    if (target.type === 'checkbox') target.blur();
    runAction(action, { ...parameters, value });
  }
});

addEventListener('input', ({ target }) => {
  if (target.type === 'range') target.parentElement.querySelector('output').textContent = target.valueAsNumber.toFixed(2);
});
addEventListener('pointerup', ({ target }) => target.type === 'range' && setTimeout(() => target.blur()));
addEventListener('beforeunload', (event) => connection.pending.length && event.preventDefault());
getElement('objects').addEventListener('pointerover', ({ target }) => {
  viewer.hovered = listedBoxes[target.closest('button')?.dataset.index] ?? null;
  viewer.requestDraw();
});

function readAsBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result.split(',').at(-1)), onerror: reject });
    reader.readAsDataURL(file);
  });
}

listenForKeys(store, pointer, runAction);
const { path, ...savedView } = JSON.parse(sessionStorage.view ?? '{}');
updateView(path === location.pathname ? savedView : { image: imageList.selectedIndex });

// For the browser tests and benchmarks.
window.app = { store, viewer, connection, isIdle: () => connection.isIdle && !viewportTimer };
