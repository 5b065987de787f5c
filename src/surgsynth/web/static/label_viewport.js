// Zoom and pan. The canvas is resized and not transformed, so that outlines keep their width.

const MAX_ZOOM = 16;
const MARGIN_PIXELS = 8;

export function clamp(value, min, max) {
  return Math.min(max, Math.max(min, value));
}

export class Viewport {
  #element;
  #canvas;
  #zoom = 1;
  #left = 0;
  #top = 0;

  constructor(element, canvas) {
    this.#element = element;
    this.#canvas = canvas;
    new ResizeObserver(() => this.#render()).observe(element);
    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      this.zoomBy(Math.exp(-pixels / (event.ctrlKey ? 100 : 400)), event);
    }, { passive: false });
  }

  showImage(image) {
    const previous = this.#canvas.querySelector("img");
    image.alt = previous.alt;
    previous.replaceWith(image);
    this.resetZoom();
  }

  resetZoom() {
    this.#zoom = 1;
    this.#render();
  }

  // The image stays fixed under `anchor`, a point in client coordinates.
  zoomBy(factor, anchor = this.getCenter()) {
    const zoom = clamp(this.#zoom * factor, 1, MAX_ZOOM);
    const bounds = this.#canvas.getBoundingClientRect();
    const shrinkage = 1 - zoom / this.#zoom;
    this.#zoom = zoom;
    this.panBy((anchor.clientX - bounds.left) * shrinkage, (anchor.clientY - bounds.top) * shrinkage);
  }

  panBy(xPixels, yPixels) {
    this.#left += xPixels;
    this.#top += yPixels;
    this.#render();
  }

  getCenter() {
    const { left, top, width, height } = this.#element.getBoundingClientRect();
    return { clientX: left + width / 2, clientY: top + height / 2 };
  }

  // Convert client coordinates to fractions of the image.
  toImagePoint({ clientX, clientY }) {
    const { left, top, width, height } = this.#canvas.getBoundingClientRect();
    return { x: (clientX - left) / width, y: (clientY - top) / height };
  }

  // The size of a screen pixel, in fractions of the image.
  getPixelSize() {
    const { width, height } = this.#canvas.getBoundingClientRect();
    return { x: 1 / width, y: 1 / height };
  }

  #render() {
    const { naturalWidth, naturalHeight } = this.#canvas.querySelector("img");
    if (!naturalWidth) return;
    const { clientWidth, clientHeight } = this.#element;
    const scale = this.#zoom * Math.min(
      (clientWidth - 2 * MARGIN_PIXELS) / naturalWidth,
      (clientHeight - 2 * MARGIN_PIXELS) / naturalHeight,
    );
    const width = scale * naturalWidth;
    const height = scale * naturalHeight;
    this.#left = constrainOffset(this.#left, clientWidth - width);
    this.#top = constrainOffset(this.#top, clientHeight - height);
    for (const [name, pixels] of Object.entries({ left: this.#left, top: this.#top, width, height })) {
      this.#canvas.style[name] = `${pixels}px`;
    }
  }
}

// Center an image that fits. Keep a larger one from leaving the viewport.
function constrainOffset(offset, freePixels) {
  return freePixels >= 0 ? freePixels / 2 : clamp(offset, freePixels - MARGIN_PIXELS, MARGIN_PIXELS);
}
