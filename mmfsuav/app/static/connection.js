// Sends commands to the server in order, one request at a time, and polls for changes.

const BUSY_POLL_MS = 80;
const IDLE_POLL_MS = 700;

export class Connection {
  /** The commands that the server has not acknowledged. They are resent until it does. */
  pending = [];
  /** 'online', 'offline', or 'denied' if another server now has this port. */
  state = 'online';
  isBusy = true;
  #sequence = 0;
  #sentSequence = 0;
  #pageId = crypto.randomUUID();
  #needsFullState = true;
  #isInFlight = false;
  #isDirty = false;
  #timer;

  /** `getView()` is sent with each request. `onReply(reply)` gets null if the request failed. */
  constructor(getView, onReply) {
    Object.assign(this, { getView, onReply });
    sessionStorage.sessionId ??= crypto.randomUUID();
  }

  /** Whether the displayed state is the server's, with no work outstanding. */
  get isIdle() {
    return !(this.isBusy || this.#isDirty || this.pending.length);
  }

  /** Queues `command`. It replaces an unsent command of the same type and gesture. */
  send(command) {
    const last = this.pending.at(-1);
    const isUnsent = last?.sequence > this.#sentSequence;
    if (isUnsent && command.gesture && last.gesture === command.gesture && last.type === command.type) this.pending.pop();
    this.pending.push({ ...command, sequence: ++this.#sequence });
    this.requestSync();
  }

  requestSync() {
    this.#isDirty = true;
    if (!this.#isInFlight) this.#schedule(0);
  }

  #schedule(delayMs) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#sync(), delayMs);
  }

  async #sync() {
    this.isBusy ||= this.#isDirty;
    [this.#isInFlight, this.#isDirty, this.#sentSequence] = [true, false, this.#sequence];
    const body = JSON.stringify({
      session: sessionStorage.sessionId,
      page: this.#pageId,
      view: this.getView(),
      commands: this.pending,
      needsFullState: this.#needsFullState,
    });
    const response = await fetch('sync', { method: 'POST', body }).catch(() => null);
    const reply = response?.ok ? await response.json().catch(() => null) : null;
    this.state = reply ? 'online' : response?.status === 403 ? 'denied' : 'offline';
    [this.#isInFlight, this.#needsFullState] = [false, !reply];
    if (reply) {
      this.pending = this.pending.filter((command) => command.sequence > reply.acknowledged);
      this.isBusy = reply.isBusy;
    }
    this.#schedule(!reply ? IDLE_POLL_MS : this.#isDirty ? 0 : this.isBusy ? BUSY_POLL_MS : IDLE_POLL_MS);
    this.onReply(reply);
  }
}
