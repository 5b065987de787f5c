// Draws one or two views on a canvas whose pixels map 1:1 to device pixels.

export const STEREO_MODES = ["side-by-side", "rows", "anaglyph", "mono"];

export class StereoViewer {
  mode = STEREO_MODES[0];
  isSwapped = false;
  #views = [];
  #viewSize;
  #context;
  #oddRowPattern;
  #offscreenContext = new OffscreenCanvas(1, 1).getContext("2d");

  constructor(canvas) {
    this.#context = canvas.getContext("2d");
    const tile = new OffscreenCanvas(1, 2);
    tile.getContext("2d").fillRect(0, 1, 1, 1);
    this.#oddRowPattern = this.#context.createPattern(tile, "repeat");

    // Any resampling of the canvas by the browser mixes the interleaved rows of the two views.
    const hasDevicePixelBox = "devicePixelContentBoxSize" in ResizeObserverEntry.prototype;
    const observer = new ResizeObserver(([{ devicePixelContentBoxSize: sizes, contentRect }]) => {
      canvas.width = sizes?.[0].inlineSize ?? Math.round(contentRect.width * devicePixelRatio);
      canvas.height = sizes?.[0].blockSize ?? Math.round(contentRect.height * devicePixelRatio);
      this.drawViews();
    });
    observer.observe(canvas, { box: hasDevicePixelBox ? "device-pixel-content-box" : "content-box" });
  }

  // `views` holds CanvasImageSources: none, one for mono, or left and right.
  // `viewSize` gives their aspect ratio, if their pixels are not square.
  setViews(views, viewSize) {
    this.#views = views;
    this.#viewSize = viewSize;
    this.drawViews();
  }

  drawViews() {
    const context = this.#context;
    const { width, height } = context.canvas;
    const [left, right] = this.isSwapped ? this.#views.toReversed() : this.#views;
    context.clearRect(0, 0, width, height);
    if (!left || !width || !height) return;
    if (!right || this.mode === "mono") {
      this.#drawCentered(context, left);
    } else if (this.mode === "rows") {
      this.#drawCentered(context, left);
      fillCanvas(context, "destination-out", this.#oddRowPattern);
      this.#drawCentered(context, right, "destination-over");
    } else if (this.mode === "anaglyph") {
      this.#drawAnaglyph(left, right);
    } else {
      this.#drawCentered(context, left, "source-over", 0, width / 2);
      this.#drawCentered(context, right, "source-over", width / 2, width / 2);
    }
  }

  // The red channel is the left view's luminance, as in the output of `surgsynth translate`.
  #drawAnaglyph(left, right) {
    const leftContext = this.#offscreenContext;
    const context = this.#context;
    const { width, height } = context.canvas;
    Object.assign(leftContext.canvas, { width, height });
    fillCanvas(leftContext, "copy", "black");
    this.#drawCentered(leftContext, left);
    fillCanvas(leftContext, "saturation", "gray");
    fillCanvas(leftContext, "multiply", "red");
    fillCanvas(context, "copy", "black");
    this.#drawCentered(context, right);
    fillCanvas(context, "multiply", "cyan");
    context.globalCompositeOperation = "lighter";
    context.drawImage(leftContext.canvas, 0, 0);
  }

  // Scales `view` to fit the columns from `regionX` to `regionX + regionWidth`, at integer coordinates.
  #drawCentered(context, view, operation = "source-over", regionX = 0, regionWidth = context.canvas.width) {
    const size = this.#viewSize ?? view;
    const regionHeight = context.canvas.height;
    const scale = Math.min(regionWidth / size.width, regionHeight / size.height);
    const width = Math.round(size.width * scale);
    const height = Math.round(size.height * scale);
    const x = Math.floor(regionX + (regionWidth - width) / 2);
    const y = Math.floor((regionHeight - height) / 2);
    // If each row of the view is drawn twice, interleaving shows it once, and filtering would only blur it.
    context.imageSmoothingEnabled = !(width === view.width && height === 2 * view.height);
    context.globalCompositeOperation = operation;
    context.drawImage(view, x, y, width, height);
  }
}

function fillCanvas(context, operation, fillStyle) {
  context.globalCompositeOperation = operation;
  context.fillStyle = fillStyle;
  context.fillRect(0, 0, context.canvas.width, context.canvas.height);
}
