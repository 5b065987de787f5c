// Requests of the labelling page. URLs are relative, so that they include the link's secret.

import { waitBeforeRetry } from "./network.js";

const TIMEOUT_MS = 60_000;

export class ResponseError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// Send a GET, or a PUT if there is a `body`. Only a failed connection is retried, after `onOffline`.
export async function requestJson(url, { body, onOffline } = {}) {
  const options = body === undefined ? {} : { method: "PUT", body: JSON.stringify(body) };
  while (true) {
    let response, text;
    try {
      response = await fetch(url, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
      text = await response.text();
    } catch {
      onOffline?.();
      await waitBeforeRetry();
      continue;
    }
    if (!response.ok) throw new ResponseError(text, response.status);
    return JSON.parse(text);
  }
}

// Resolves to null if the image cannot be loaded.
export async function loadImage(frameIndex) {
  const image = Object.assign(new Image(), { src: `frames/${frameIndex}/image` });
  return image.decode().then(() => image, () => null);
}
