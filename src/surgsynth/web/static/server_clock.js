// Estimates server time, so that answers from devices with different clocks can be ordered.

export class ServerClock {
  #monotonicOffset = -Infinity;
  #wallOffset = 0;

  synchronize(headers) {
    const serverTime = Number(headers.get("Server-Time"));
    // Latency only lowers an offset, so the maximum is the best estimate.
    this.#monotonicOffset = Math.max(this.#monotonicOffset, serverTime - performance.now());
    this.#wallOffset = performance.now() + this.#monotonicOffset - Date.now();
  }

  // The wall clock can be set, and the monotonic clock may stop during sleep. The server uses both.
  getTimestamps() {
    return {
      wall_time: Date.now() + this.#wallOffset,
      monotonic_time: performance.now() + this.#monotonicOffset,
    };
  }
}
