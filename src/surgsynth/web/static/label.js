// The labelling page: the current frame, saving, undo and keys.

import { getElement } from "./dom.js";
import { ResponseError, loadImage, requestJson } from "./label_api.js";
import { BoxEditor } from "./label_editor.js";
import { renderClassButtons, renderControls, renderProgress, showError } from "./label_panel.js";
import { Viewport } from "./label_viewport.js";

const POLL_INTERVAL_MS = 1000;
const ZOOM_STEP = 1.5;
const NUDGE_PIXELS = 4;
const PAN_PIXELS = 60;
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const OFFLINE_MESSAGE = "No connection. Keep this page open: it saves as soon as the label command runs again.";

const viewport = new Viewport(getElement("viewport"), getElement("canvas"));
const editor = new BoxEditor(viewport, { onEdit: saveEdit, onSelect: render });
// Each entry is a frame, with the status and boxes that it had before an edit.
let undoStack = [];
let frame = null;
let progress = null;
let isBusy = true;
let saves = Promise.resolve();
let unsavedCount = 0;

function render() {
  editor.isEnabled = Boolean(!isBusy && frame && !frame.readOnlyReason && editor.classes.length);
  document.body.dataset.state = isBusy ? "busy" : "ready";
  if (progress) renderControls(frame, editor, undoStack.length > 0);
}

async function request(url, body) {
  const result = await requestJson(url, { body, onOffline: () => showError(OFFLINE_MESSAGE) });
  if (getElement("error").textContent === OFFLINE_MESSAGE) showError("");
  return result;
}

// Input is ignored while `action` runs, so that no key applies to a frame that is not yet shown.
async function runExclusively(action) {
  if (isBusy) return;
  isBusy = true;
  showError("");
  render();
  try {
    await action();
  } catch (error) {
    if (!(error instanceof ResponseError)) throw error;
    showError(error.message);
  } finally {
    isBusy = false;
    render();
  }
}

async function showFrame(newFrame) {
  const image = newFrame && await loadImage(newFrame.index);
  frame = newFrame;
  history.replaceState(null, "", `#${frame ? frame.index + 1 : ""}`);
  if (frame && !image) {
    frame = { ...frame, readOnlyReason: "Its image could not be loaded. Skip it, or reload the page." };
  }
  viewport.showImage(image ?? new Image());
  editor.showIgnoredRegions(frame?.ignoredBoxes ?? []);
  editor.showBoxes(frame?.boxes ?? []);
  getElement("frame-number").value = frame ? frame.index + 1 : "";
  getElement("frame-name").textContent = frame?.name ?? "";
  if (frame?.proposals) showProposals(frame.proposals);
  else if (frame) fetchProposals();
  refreshProgress();
}

// Proposals never replace a person's edit, or boxes that the person may be about to confirm.
function acceptsProposals() {
  const isUntouched = frame && !frame.isEdited && !editor.boxes.length && !editor.isDragging;
  return isUntouched && frame.status !== "confirmed";
}

function showProposals(boxes) {
  if (!acceptsProposals() || !boxes.length) return;
  frame.boxes = boxes.map((box) => ({ ...box, isProposal: true }));
  editor.showBoxes(frame.boxes);
}

async function fetchProposals() {
  if (!acceptsProposals()) return;
  const requested = frame;
  const boxes = await request(`frames/${frame.index}/proposals`).catch(() => []);
  if (frame === requested) showProposals(boxes);
}

async function refreshProgress() {
  const previous = progress;
  progress = await request("progress");
  if (progress.classes.length !== editor.classes.length) {
    editor.classes = progress.classes;
    renderClassButtons(editor.classes, (name) => editor.chooseClass(name));
  }
  renderProgress(progress);
  render();
  if (progress.detector.revision !== previous?.detector.revision) fetchProposals();
}

// Queue a save of `target`, a frame. Resolves to whether the server stored it.
function saveFrame(target, status, boxes) {
  const previousStatus = target.status;
  Object.assign(target, { status, boxes, isEdited: true });
  unsavedCount++;
  getElement("save-status").textContent = "Saving…";
  saves = saves.then(async () => {
    const labels = boxes.filter((box) => !box.isProposal);
    const isSaved = !target.isStale && await sendFrame(target, status, labels);
    if (!isSaved) target.status = previousStatus;
    if (--unsavedCount === 0) getElement("save-status").textContent = isSaved ? "✓ Saved" : "Not saved";
    return isSaved;
  });
  render();
  return saves;
}

async function sendFrame(target, status, boxes) {
  try {
    const saved = await request(`frames/${target.index}`, { version: target.version, status, boxes });
    // Earlier visits of this frame can still be undone, unless another tab has changed it since.
    const previousVersion = target.version;
    for (const visit of [target, ...undoStack.map((entry) => entry.target)]) {
      if (visit.version === previousVersion) visit.version = saved.version;
    }
    return true;
  } catch (error) {
    if (error.status !== 409) {
      showError(`Not saved. ${error.message}`);
      return false;
    }
    target.isStale = true;
    undoStack = undoStack.filter((entry) => entry.target.index !== target.index);
    await request(`frames/${target.index}`).then(showFrame, () => {});
    showError(`${error.message} Your edit was not saved. This is the saved version.`);
    return false;
  }
}

function saveWithUndo(status, boxes) {
  undoStack.push({ target: frame, status: frame.status, boxes: frame.boxes });
  return saveFrame(frame, status, boxes);
}

function saveEdit(boxes) {
  showError("");
  const unconfirmedStatus = boxes.some((box) => !box.isProposal) ? "draft" : "pending";
  saveWithUndo(frame.status === "confirmed" ? "confirmed" : unconfirmedStatus, boxes);
}

async function showNextFrame(query = "") {
  await saves;
  await showFrame(await request(`next${query}`, {}));
}

async function finishFrame(status, boxes) {
  if (await saveWithUndo(status, boxes)) await showNextFrame();
}

function skipFrame() {
  return frame.status === "confirmed" || frame.readOnlyReason ? showNextFrame() : finishFrame("skipped", []);
}

async function undoEdit() {
  await saves;
  const entry = undoStack.at(-1);
  if (!entry || !await saveFrame(entry.target, entry.status, entry.boxes)) return;
  undoStack.pop();
  if (entry.target === frame) editor.showBoxes(entry.boxes);
  else await showFrame(entry.target);
}

async function goToFrame(index) {
  await saves;
  const isValid = Number.isInteger(index) && index >= 0 && index < progress.frameCount;
  if (isValid) await showFrame(await request(`frames/${index}`));
}

async function addClasses(event) {
  if (event.submitter?.formMethod === "dialog") return;
  event.preventDefault();
  try {
    await request("classes", { names: getElement("class-names").value.split(",") });
    await refreshProgress();
    event.target.reset();
    getElement("class-error").textContent = "";
    getElement("class-dialog").close();
  } catch (error) {
    getElement("class-error").textContent = error.message;
  }
}

const BUTTON_ACTIONS = {
  confirm: () => runExclusively(() => finishFrame("confirmed", editor.boxes.map((box) => ({ ...box, isProposal: false })))),
  empty: () => runExclusively(() => finishFrame("confirmed", [])),
  skip: () => runExclusively(skipFrame),
  undo: () => runExclusively(undoEdit),
  check: () => runExclusively(() => showNextFrame("?held-out")),
  previous: () => runExclusively(() => goToFrame((frame?.index ?? progress.frameCount) - 1)),
  following: () => runExclusively(() => goToFrame((frame?.index ?? -1) + 1)),
  "review-skipped": () => runExclusively(() => goToFrame(progress.firstSkipped)),
  delete: () => editor.deleteSelected(),
  "zoom-in": () => viewport.zoomBy(ZOOM_STEP),
  "zoom-out": () => viewport.zoomBy(1 / ZOOM_STEP),
  "zoom-reset": () => viewport.resetZoom(),
  "add-class": () => getElement("class-dialog").showModal(),
  help: () => getElement("guide").showModal(),
};

const BUTTON_KEYS = {
  enter: "confirm", e: "empty", s: "skip", z: "undo", delete: "delete", backspace: "delete",
  "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "zoom-reset", "[": "previous", "]": "following", "?": "help",
};

const EDITOR_KEYS = {
  b: () => editor.addCenteredBox(),
  n: () => editor.selectNextBox(),
  escape: () => editor.selectBox(null),
};

function handleKey(event) {
  const key = event.key.toLowerCase();
  const isBrowserShortcut = (event.ctrlKey || event.metaKey) && !event.altKey && key !== "z";
  const isForControl = event.target.matches?.(key === "enter" ? "input, button" : "input");
  if (isBrowserShortcut || isForControl || document.querySelector("dialog[open]")) return;
  if (key in ARROWS) {
    const [x, y] = ARROWS[key];
    if (editor.selectedBox) editor.nudgeSelected(NUDGE_PIXELS * x, NUDGE_PIXELS * y, event.shiftKey);
    else viewport.panBy(-PAN_PIXELS * x, -PAN_PIXELS * y);
  } else if (event.repeat) {
    return; // a held key must not confirm frames that nobody saw
  } else if (key in BUTTON_KEYS) {
    getElement(BUTTON_KEYS[key]).click();
  } else if (key in EDITOR_KEYS) {
    EDITOR_KEYS[key]();
  } else if (/^[1-9]$/.test(key)) {
    getElement("classes").children[key - 1]?.click();
  } else {
    return;
  }
  event.preventDefault();
}

for (const [id, action] of Object.entries(BUTTON_ACTIONS)) getElement(id).addEventListener("click", action);
document.addEventListener("keydown", handleKey);
// A clicked button must not take the focus, or Enter would click it again and not confirm.
document.addEventListener("mousedown", (event) => {
  if (event.target.closest("button") && !event.target.closest("dialog")) event.preventDefault();
});
getElement("class-form").addEventListener("submit", addClasses);
getElement("frame-number").addEventListener("change", ({ target }) => {
  target.blur();
  runExclusively(() => goToFrame(target.valueAsNumber - 1));
});
getElement("guide").addEventListener("close", () => {
  if (!editor.classes.length) getElement("class-dialog").showModal();
});
window.addEventListener("beforeunload", (event) => {
  if (unsavedCount) event.preventDefault();
});

await refreshProgress();
const { confirmed, draft } = progress.statusCounts;
if (!confirmed && !draft) getElement("guide").showModal();
isBusy = false;
await runExclusively(async () => {
  await goToFrame(Number(location.hash.slice(1)) - 1);
  if (!frame) await showNextFrame();
});
while (true) {
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  await refreshProgress().catch((error) => showError(`${error.message} Open the link that the label command printed.`));
}
