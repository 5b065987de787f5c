// Rejects input that was not aimed at the displayed item.

const KEY_SEQUENCE_TIMEOUT_MS = 700;
const DOUBLE_CLICK_TIMEOUT_MS = 500;
const DOUBLE_CLICK_RADIUS_PX = 20;

export class InputGuard {
  #onChange;
  #readyTime = Infinity;
  #keySequenceTimer = null;
  #pointerDownTime = 0;
  #previousClick = null;
  #isDoubleClick = false;

  constructor(scrollContainer, onChange) {
    this.#onChange = onChange;
    const addListener = (type, listener) => addEventListener(type, listener, { capture: true });
    addListener("click", (event) => this.#recordClick(event, scrollContainer.scrollTop));
    addListener("pointerdown", (event) => {
      this.#pointerDownTime = event.timeStamp;
    });
    addListener("keydown", () => {
      this.#previousClick = null;
    });
  }

  get isEnabled() {
    return this.#readyTime !== Infinity && this.#keySequenceTimer === null;
  }

  get isDiscardingKeys() {
    return this.#keySequenceTimer !== null;
  }

  setMediaReady(isReady) {
    this.#readyTime = isReady ? Math.min(this.#readyTime, performance.now()) : Infinity;
  }

  // After one key is discarded, the rest of its sequence would answer the wrong questions. It is discarded too.
  acceptKey(event) {
    if (this.isEnabled && event.timeStamp >= this.#readyTime) return true;
    clearTimeout(this.#keySequenceTimer);
    this.#keySequenceTimer = setTimeout(() => {
      this.#keySequenceTimer = null;
      this.#onChange();
    }, KEY_SEQUENCE_TIMEOUT_MS);
    this.#onChange();
    return false;
  }

  acceptClick(event) {
    const isFromPointer = event.detail > 0;
    const startTime = isFromPointer ? this.#pointerDownTime : event.timeStamp;
    return this.isEnabled && !this.#isDoubleClick && startTime >= this.#readyTime;
  }

  // The second click of a pair can hit an adjacent button, or one behind a dialog that the first click closed.
  // `event.detail` is not sufficient: it does not count taps in every browser.
  #recordClick({ detail, timeStamp, clientX, clientY }, scrollTop) {
    const previous = this.#previousClick;
    const isRepeated =
      previous?.scrollTop === scrollTop &&
      timeStamp - previous.timeStamp < DOUBLE_CLICK_TIMEOUT_MS &&
      Math.hypot(clientX - previous.clientX, clientY - previous.clientY) < DOUBLE_CLICK_RADIUS_PX;
    this.#isDoubleClick = detail > 0 && (isRepeated || (detail > 1 && previous?.scrollTop === scrollTop));
    this.#previousClick = detail > 0 ? { timeStamp, clientX, clientY, scrollTop } : null;
  }
}
