// Long-polls for the latest frame, so that frames are never queued.

const MIN_FROZEN_MS = 2000;
const REQUEST_TIMEOUT_MS = 30_000;
const RETRY_DELAY_MS = 1000;

class HttpError extends Error {}

// `getQuery` returns the request's parameters. `onFrame` receives a frame and the time of its capture,
// `onState` the server's state, and `onError` a message, or "" when frames resume.
export async function pollFrames({ getQuery, onFrame, onState, onError }) {
  let after = 0;
  let previousFrame;
  let responseMs = 0;
  while (true) {
    const frozenMs = Math.max(MIN_FROZEN_MS, 2 * responseMs); // a large model takes seconds on a CPU
    const watchdog = setTimeout(onError, frozenMs, "The picture is frozen: surgsynth is not responding.");
    try {
      const query = new URLSearchParams({ ...getQuery(), after });
      const requestTime = performance.now();
      const response = await fetch(`frame?${query}`, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
      const { headers, status } = response;
      if (!response.ok) throw new HttpError(status);
      const captureTime = performance.now() - Number(headers.get("Frame-Age"));
      onState(JSON.parse(headers.get("State")), requestTime);
      if (status !== 200) {
        onError(await response.text());
        continue;
      }
      const body = await response.arrayBuffer();
      responseMs = performance.now() - requestTime;
      after = headers.get("Frame-Number");
      onError("");
      // The next request starts before this frame is drawn, so that the server does not wait.
      await previousFrame;
      previousFrame = decodeFrame(body, headers).then((frame) => onFrame(frame, captureTime));
    } catch (error) {
      clearTimeout(watchdog);
      onError(describeError(error));
      after = 0;
      previousFrame = undefined;
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
    } finally {
      clearTimeout(watchdog);
    }
  }
}

function describeError(error) {
  if (!(error instanceof HttpError)) return "surgsynth is not responding. This page reconnects when it does.";
  if (error.message === "404") return "This address has expired. Open the one that surgsynth printed at its restart.";
  return `surgsynth responded with error ${error.message}. Retrying.`;
}

// The body is the left view's JPEG, followed by the right view's if there is one.
async function decodeFrame(body, headers) {
  const leftLength = Number(headers.get("Left-Length"));
  const jpegs = [body.slice(0, leftLength), body.slice(leftLength)].filter((jpeg) => jpeg.byteLength);
  const views = await Promise.all(jpegs.map((jpeg) => createImageBitmap(new Blob([jpeg]))));
  const [width, height] = headers.get("View-Size").split("x").map(Number);
  return { views, size: { width, height } };
}
