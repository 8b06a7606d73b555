// Maps keys to the actions in main.js.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const REPEATABLE_KEYS = {
  PageUp: 'previous_image', '[': 'previous_image', PageDown: 'next_image', ']': 'next_image',
  ',': 'previous_box', '.': 'next_box', '+': 'zoom_in', '=': 'zoom_in', '-': 'zoom_out',
};
const KEYS = {
  y: 'accept_box', n: 'reject_box', Delete: 'delete_box', Backspace: 'delete_box', Enter: 'submit', Escape: 'cancel',
  h: 'toggle_boxes', d: 'toggle_done', 0: 'fit_image', b: 'select_box_tool', p: 'select_plot_tool',
};
// In Review these keys answer the crop, whatever is selected.
const REVIEW_KEYS = { y: 'answer_yes', n: 'answer_no', s: 'skip', f: 'fix_box', Backspace: 'back' };

export function listenForKeys(store, pointer, runAction) {
  addEventListener('keyup', ({ key }) => key === ' ' && (pointer.isSpacePressed = false));
  addEventListener('blur', () => (pointer.isSpacePressed = false));
  addEventListener('keydown', (event) => {
    const { target } = event;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    if (target.matches('input[type=text]')) {
      if (key === 'Escape') target.value = target.defaultValue;
      if ((key === 'Enter' && !event.isComposing) || key === 'Escape') target.blur();
      return;
    }
    // A focused control keeps only the keys that operate it.
    const isActivation = (key === 'Enter' || key === ' ') && target.matches('button, a, summary, select, [type=checkbox]');
    const isAdjustment = key in ARROWS && target.matches('select, [type=range]');
    if (isActivation || isAdjustment || event.altKey || target.closest('dialog')) return;

    if (event.ctrlKey || event.metaKey) {
      if (key !== 'z' && key !== 'y') return;
      runAction(key === 'y' || event.shiftKey ? 'redo' : 'undo');
    } else if (key === ' ') {
      pointer.isSpacePressed = true;
    } else if (key in ARROWS) {
      runAction('nudge', { direction: ARROWS[key], isResize: event.shiftKey });
    } else if (/^[1-9]$/.test(key)) {
      runAction('choose_class', { index: key - 1 });
    } else {
      const action = (store.view.step === 'review' && REVIEW_KEYS[key]) || KEYS[key] || REPEATABLE_KEYS[key];
      if (!action) return;
      if (!event.repeat || key in REPEATABLE_KEYS) runAction(action);
    }
    event.preventDefault();
  });
}
