// Answers that the server has not acknowledged. They persist in localStorage and are resent until it does.

import { fetchWithRetry } from "/static/network.js";

export class AnswerQueue {
  error = "";
  #url;
  #clock;
  #onChange;
  #onSuperseded;
  #isFlushing = false;

  // `onSuperseded(position, name, value)` receives a later answer from another device.
  constructor(url, clock, { onChange, onSuperseded }) {
    this.#url = url;
    this.#clock = clock;
    this.#onChange = onChange;
    this.#onSuperseded = onSuperseded;
  }

  // A list of { position, name, value, context }. It is never cached, since tabs share the storage.
  get entries() {
    const stored = JSON.parse(localStorage.getItem(this.#url) ?? "[]");
    if (Array.isArray(stored)) return stored;
    // The first storage format is { position: { name: value } }, without timestamps.
    return Object.entries(stored).flatMap(([position, values]) =>
      Object.entries(values).map(([name, value]) => ({ position: Number(position), name, value })),
    );
  }

  get isEmpty() {
    return this.entries.length === 0;
  }

  enqueueAnswer(position, name, value, view) {
    const entry = { position, name, value, context: { ...view, ...this.#clock.getTimestamps() } };
    this.#saveEntries([...this.entries.filter((other) => !isSameQuestion(other, entry)), entry]);
    this.flushAnswers();
  }

  async flushAnswers() {
    if (this.#isFlushing) return;
    this.#isFlushing = true;
    for (let entry = this.entries[0]; entry; entry = this.entries[0]) {
      await this.#sendEntry(entry);
    }
    this.#isFlushing = false;
  }

  async #sendEntry(entry) {
    const { position, name, value, context } = entry;
    const url = `${this.#url}/${position}?${new URLSearchParams(context)}`;
    const options = { method: "PUT", body: JSON.stringify({ [name]: value }) };
    const { headers, body } = await fetchWithRetry(url, (message) => this.#setError(message), options);
    const storedValues = body.size ? JSON.parse(await body.text()) : null;
    this.#clock.synchronize(headers);
    this.error = "";
    const remaining = this.entries.filter((other) => JSON.stringify(other) !== JSON.stringify(entry));
    this.#saveEntries(remaining);
    if (storedValues && !remaining.some((other) => isSameQuestion(other, entry))) {
      this.#onSuperseded(position, name, storedValues[name]);
    }
  }

  #setError(message) {
    this.error = `${message} Answers wait in this browser.`;
    this.#onChange();
  }

  #saveEntries(entries) {
    localStorage.setItem(this.#url, JSON.stringify(entries));
    this.#onChange();
  }
}

function isSameQuestion(first, second) {
  return first.position === second.position && first.name === second.name;
}
