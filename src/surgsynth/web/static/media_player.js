// Displays a study's images and clips, and prefetches the adjacent items.

import { createElement } from "/static/dom.js";
import { fetchWithRetry } from "/static/network.js";

const CACHE_RADIUS = 2;

export class MediaPlayer {
  // "loading", "paused" (the browser does not play the clip) or "ready".
  state = "loading";
  error = "";
  #viewer;
  #url;
  #itemCount;
  #onChange;
  #viewCanvases;
  #cache = new Map();
  #position;
  #video = null;
  #frameCallbackId = 0;

  constructor(viewer, url, { itemCount, isStereo, onChange }) {
    this.#viewer = viewer;
    this.#url = url;
    this.#itemCount = itemCount;
    this.#onChange = onChange;
    this.#viewCanvases = Array.from({ length: isStereo ? 2 : 1 }, () => createElement("canvas"));
    document.addEventListener("visibilitychange", () => this.playVideo());
  }

  async showItem(position) {
    this.#position = position;
    this.#stopVideo();
    this.#viewer.setViews([]);
    this.#setState("loading");
    const media = await this.#getMedia(position);
    if (position !== this.#position) return;
    if (!media) {
      this.#setState("loading", "This browser cannot decode the item.");
    } else if (media instanceof HTMLVideoElement) {
      this.#startVideo(media);
    } else {
      this.#drawFrame(media);
      this.#setState("ready");
    }
    this.#updateCache();
  }

  // A browser that refuses autoplay allows this call inside a user gesture.
  async playVideo() {
    const video = this.#video;
    if (!video || document.hidden) return;
    try {
      await video.play();
    } catch {
      if (video === this.#video) this.#setState("paused");
      return;
    }
    if (video !== this.#video || video.paused) return;
    video.cancelVideoFrameCallback(this.#frameCallbackId);
    this.#drawVideoFrames(video);
    this.#setState("ready");
  }

  #startVideo(video) {
    this.#video = video;
    video.onpause = () => {
      if (video.paused) this.#setState("paused");
    };
    video.onerror = () => this.#setState("loading", "This browser cannot decode the item.");
    if (video.currentTime) video.currentTime = 0;
    this.playVideo();
  }

  #stopVideo() {
    if (!this.#video) return;
    this.#video.onpause = null;
    this.#video.onerror = null;
    this.#video.cancelVideoFrameCallback(this.#frameCallbackId);
    this.#video.pause();
    this.#video = null;
  }

  #drawVideoFrames(video) {
    this.#drawFrame(video);
    this.#frameCallbackId = video.requestVideoFrameCallback(() => this.#drawVideoFrames(video));
  }

  // Stereo media holds the left and right views side by side.
  #drawFrame(media) {
    const width = (media.videoWidth ?? media.width) / this.#viewCanvases.length;
    const height = media.videoHeight ?? media.height;
    for (const [index, canvas] of this.#viewCanvases.entries()) {
      Object.assign(canvas, { width, height });
      canvas.getContext("2d").drawImage(media, -index * width, 0);
    }
    this.#viewer.setViews(this.#viewCanvases);
  }

  #setState(state, error = "") {
    this.state = state;
    this.error = error;
    this.#onChange();
  }

  #updateCache() {
    for (const [position, request] of this.#cache) {
      if (Math.abs(position - this.#position) <= CACHE_RADIUS) continue;
      request.then(releaseMedia);
      this.#cache.delete(position);
    }
    for (const position of [this.#position + 1, this.#position + 2, this.#position - 1]) {
      if (position >= 1 && position <= this.#itemCount) this.#getMedia(position);
    }
  }

  #getMedia(position) {
    if (!this.#cache.has(position)) this.#cache.set(position, this.#loadMedia(position));
    return this.#cache.get(position);
  }

  // Resolves to null if decoding fails.
  async #loadMedia(position) {
    const { body } = await fetchWithRetry(`${this.#url}/${position}`, (message) => {
      if (position === this.#position) this.#setState("loading", message);
    });
    const decoding = body.type.startsWith("video") ? decodeVideo(body) : createImageBitmap(body);
    return decoding.catch(() => null);
  }
}

// Waits for the metadata only: a browser may load no frame before `play()`.
function decodeVideo(blob) {
  const video = createElement("video", { muted: true, loop: true, playsInline: true, preload: "auto" });
  return new Promise((resolve, reject) => {
    video.onloadedmetadata = () => resolve(video);
    video.onerror = reject;
    video.src = URL.createObjectURL(blob);
    video.load();
  });
}

function releaseMedia(media) {
  if (media instanceof HTMLVideoElement) {
    URL.revokeObjectURL(media.src);
  } else {
    media?.close();
  }
}
