// Drawing and editing of one frame's boxes. A box is { name, x1, y1, x2, y2, isProposal }, in
// fractions of the image. Boxes and their arrays are never mutated, so that undo can keep them.

import { createElement, getElement } from "./dom.js";
import { clamp } from "./label_viewport.js";

const COLORS = ["#9dff4f", "#ffb13d", "#6fc3ff", "#ff9ff3", "#fff04d", "#4fffe0", "#c3b1ff", "#ffffff"];
const DRAG_THRESHOLD_PIXELS = 4;
const MIN_BOX_PIXELS = 4;
const NEW_BOX_PIXELS = 60;

export function getClassColor(classIndex) {
  return COLORS[classIndex % COLORS.length];
}

export class BoxEditor {
  boxes = [];
  classes = [];
  selectedIndex = null;
  isEnabled = false;
  #activeClass = null;
  #viewport;
  #onEdit;
  #onSelect;
  #pointers = new Map();
  #drag = null;

  // `onEdit` receives the new boxes. `onSelect` is called if the selection or the class changes.
  constructor(viewport, { onEdit, onSelect }) {
    this.#viewport = viewport;
    this.#onEdit = onEdit;
    this.#onSelect = onSelect;
    const element = getElement("viewport");
    element.addEventListener("pointerdown", (event) => this.#startPointer(event));
    element.addEventListener("pointermove", (event) => this.#movePointer(event));
    element.addEventListener("pointerup", (event) => this.#endPointer(event));
    element.addEventListener("pointercancel", (event) => this.#endPointer(event));
    element.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  get selectedBox() {
    return this.boxes[this.selectedIndex];
  }

  get currentClass() {
    return this.selectedBox?.name ?? this.#activeClass ?? this.classes[0];
  }

  get isDragging() {
    return this.#drag !== null;
  }

  showBoxes(boxes, selectedIndex = null) {
    this.boxes = boxes;
    this.#drag = null;
    this.selectBox(selectedIndex);
  }

  showIgnoredRegions(boxes) {
    const elements = boxes.map((box) => createBoxElement({ ...box, name: `${box.name} (ignored)` }));
    getElement("regions").replaceChildren(...elements);
  }

  selectBox(index) {
    this.selectedIndex = index;
    this.#render(this.boxes);
    this.#onSelect();
  }

  selectNextBox() {
    if (this.boxes.length) this.selectBox(((this.selectedIndex ?? -1) + 1) % this.boxes.length);
  }

  // Reclassify the selected box, or else set the class of the next one.
  chooseClass(name) {
    if (this.selectedBox) {
      this.#replaceSelected({ ...this.selectedBox, name });
    } else {
      this.#activeClass = name;
      this.#onSelect();
    }
  }

  addCenteredBox() {
    this.selectBox(null);
    const { x, y } = this.#viewport.toImagePoint(this.#viewport.getCenter());
    const pixel = this.#viewport.getPixelSize();
    const [dx, dy] = [pixel.x * NEW_BOX_PIXELS / 2, pixel.y * NEW_BOX_PIXELS / 2];
    const box = normalizeBox({ name: this.currentClass, x1: x - dx, y1: y - dy, x2: x + dx, y2: y + dy });
    this.#commit([...this.boxes, box], this.boxes.length);
  }

  deleteSelected() {
    if (this.selectedBox) this.#commit(this.boxes.toSpliced(this.selectedIndex, 1), null);
  }

  nudgeSelected(xPixels, yPixels, isResize) {
    const pixel = this.#viewport.getPixelSize();
    const corner = isResize ? { x: "x2", y: "y2" } : null;
    const box = dragBox(this.selectedBox, corner, xPixels * pixel.x, yPixels * pixel.y);
    if (this.#isLargeEnough(box)) this.#replaceSelected(box);
  }

  #replaceSelected(box) {
    this.#commit(this.boxes.with(this.selectedIndex, { ...box, isProposal: false }), this.selectedIndex);
  }

  #commit(boxes, selectedIndex) {
    if (!this.isEnabled) return;
    this.showBoxes(boxes, selectedIndex);
    this.#onEdit(boxes);
  }

  #isLargeEnough({ x1, y1, x2, y2 }) {
    const pixel = this.#viewport.getPixelSize();
    return Math.min((x2 - x1) / pixel.x, (y2 - y1) / pixel.y) >= MIN_BOX_PIXELS;
  }

  #startPointer(event) {
    this.#pointers.set(event.pointerId, event);
    event.currentTarget.setPointerCapture(event.pointerId);
    if (this.#pointers.size > 1 || event.button !== 0 || !this.isEnabled) {
      this.showBoxes(this.boxes, this.selectedIndex); // cancels the first finger's drag
      return;
    }
    const boxIndex = event.target.closest(".box")?.dataset.index;
    const corner = event.target.matches(".handle") ? { ...event.target.dataset } : null;
    this.selectBox(boxIndex === undefined ? null : Number(boxIndex));
    const { x, y } = this.#viewport.toImagePoint(event);
    this.#drag = this.selectedBox
      ? { start: event, box: this.selectedBox, corner }
      : { start: event, box: { name: this.currentClass, x1: x, y1: y, x2: x, y2: y }, corner: { x: "x2", y: "y2" } };
  }

  #movePointer(event) {
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) return;
    this.#pointers.set(event.pointerId, event);
    if (this.#drag) {
      this.#updateDrag(event);
      return;
    }
    // The midpoint of two fingers moves half as far as one of them.
    const count = this.#pointers.size;
    this.#viewport.panBy((event.clientX - previous.clientX) / count, (event.clientY - previous.clientY) / count);
    const other = [...this.#pointers.values()].find((pointer) => pointer !== event);
    if (other && getDistance(previous, other) > 0) {
      const midpoint = { clientX: (event.clientX + other.clientX) / 2, clientY: (event.clientY + other.clientY) / 2 };
      this.#viewport.zoomBy(getDistance(event, other) / getDistance(previous, other), midpoint);
    }
  }

  #updateDrag(event) {
    const drag = this.#drag;
    if (!drag.result && getDistance(event, drag.start) < DRAG_THRESHOLD_PIXELS) return;
    const [start, end] = [drag.start, event].map((point) => this.#viewport.toImagePoint(point));
    drag.result = dragBox(drag.box, drag.corner, end.x - start.x, end.y - start.y);
    this.#render(this.boxes.toSpliced(this.selectedIndex ?? this.boxes.length, 1, drag.result));
  }

  #endPointer(event) {
    this.#pointers.delete(event.pointerId);
    const box = event.type === "pointerup" && this.#drag?.result;
    if (!box || !this.#isLargeEnough(box)) {
      this.showBoxes(this.boxes, this.selectedIndex);
    } else if (this.selectedBox) {
      this.#replaceSelected(box);
    } else {
      // It stays unselected, so that choosing the next box's class does not reclassify it.
      this.#commit([...this.boxes, box], null);
    }
  }

  #render(boxes) {
    const elements = boxes.map((box, index) => {
      const element = createBoxElement(box);
      element.dataset.index = index;
      element.classList.toggle("name-below", box.y1 < 0.06 || boxes.some((other) => isJustAbove(other, box)));
      element.classList.toggle("selected", index === this.selectedIndex);
      element.style.setProperty("--color", getClassColor(this.classes.indexOf(box.name)));
      element.style.zIndex = index === this.selectedIndex ? 1001 : Math.round(1000 * (1 - getArea(box)));
      for (const [x, y] of [["x1", "y1"], ["x2", "y1"], ["x1", "y2"], ["x2", "y2"]]) {
        const handle = element.appendChild(createElement("div", { className: "handle" }));
        Object.assign(handle.dataset, { x, y });
      }
      return element;
    });
    getElement("boxes").replaceChildren(...elements);
  }
}

function createBoxElement({ name, x1, y1, x2, y2, isProposal }) {
  const caption = createElement("span", { className: "box-name" }, isProposal ? `${name}?` : name);
  const element = createElement("div", { className: "box" }, caption);
  element.classList.toggle("proposal", Boolean(isProposal));
  element.classList.toggle("near-right", x1 > 0.8);
  for (const [property, fraction] of Object.entries({ left: x1, top: y1, width: x2 - x1, height: y2 - y1 })) {
    element.style[property] = `${100 * fraction}%`;
  }
  return element;
}

// Move `corner`, which names two coordinates, or the whole box if it is null.
function dragBox(box, corner, dx, dy) {
  if (corner) return normalizeBox({ ...box, [corner.x]: box[corner.x] + dx, [corner.y]: box[corner.y] + dy });
  const x = clamp(dx, -box.x1, 1 - box.x2);
  const y = clamp(dy, -box.y1, 1 - box.y2);
  return normalizeBox({ ...box, x1: box.x1 + x, y1: box.y1 + y, x2: box.x2 + x, y2: box.y2 + y });
}

function normalizeBox(box) {
  const sortAndClamp = (...values) => values.sort((a, b) => a - b).map((value) => clamp(value, 0, 1));
  const [x1, x2] = sortAndClamp(box.x1, box.x2);
  const [y1, y2] = sortAndClamp(box.y1, box.y2);
  return { ...box, x1, y1, x2, y2 };
}

// Whether a name above `box` could hide `other`.
function isJustAbove(other, box) {
  return other.y1 < box.y1 && other.y2 > box.y1 - 0.1 && Math.abs(other.x1 - box.x1) < 0.25;
}

function getArea({ x1, y1, x2, y2 }) {
  return (x2 - x1) * (y2 - y1);
}

function getDistance(first, second) {
  return Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
}
