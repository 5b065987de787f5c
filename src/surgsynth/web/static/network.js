// Requests with a timeout, retried until they succeed.

const RETRY_DELAY_MS = 500;
const INITIAL_TIMEOUT_MS = 5000;
const MAX_TIMEOUT_MS = 160_000;

export function waitBeforeRetry() {
  return new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
}

// Resolves to the headers and body of the first 2xx response. `onError` receives a message for each failure.
export async function fetchWithRetry(url, onError, options = {}) {
  let timeoutMs = INITIAL_TIMEOUT_MS;
  while (true) {
    try {
      const response = await fetch(url, { ...options, signal: AbortSignal.timeout(timeoutMs) });
      const body = await response.blob();
      if (response.ok) return { headers: response.headers, body };
      onError(await body.text());
    } catch (error) {
      onError("No connection.");
      // A large clip on a slow network needs a longer timeout.
      if (error.name !== "TypeError") timeoutMs = Math.min(2 * timeoutMs, MAX_TIMEOUT_MS);
    }
    await waitBeforeRetry();
  }
}
