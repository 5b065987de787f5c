// The text and controls around the frame.

import { createElement, getElement } from "./dom.js";
import { getClassColor } from "./label_editor.js";

export function showError(message) {
  Object.assign(getElement("error"), { textContent: message, hidden: !message });
}

export function renderClassButtons(classes, onChoose) {
  const buttons = classes.map((name, index) => {
    const key = index < 9 ? [createElement("kbd", {}, `${index + 1}`)] : [];
    const button = createElement("button", { value: name, onclick: () => onChoose(name) }, name, ...key);
    button.style.setProperty("--color", getClassColor(index));
    return button;
  });
  getElement("classes").replaceChildren(...buttons);
}

// `frame` is null when no frame is left.
export function renderControls(frame, editor, canUndo) {
  const isEditable = Boolean(frame && !frame.readOnlyReason && editor.classes.length);
  getElement("instruction").textContent = frame ? getInstruction(frame, editor) : "";
  getElement("class-heading").textContent = `Class of the ${editor.selectedBox ? "selected" : "next"} box`;
  for (const button of getElement("classes").children) {
    button.ariaPressed = button.value === editor.currentClass;
  }
  getElement("confirm").disabled = !(isEditable && (editor.boxes.length || frame.status === "confirmed"));
  getElement("empty").disabled = !isEditable;
  getElement("skip").disabled = !frame;
  getElement("delete").disabled = !(isEditable && editor.selectedBox);
  getElement("undo").disabled = !canUndo;
  getElement("finished").hidden = Boolean(frame);
  document.body.classList.toggle("held-out", Boolean(frame?.isHeldOut));
}

export function renderProgress(progress) {
  const { confirmed = 0, skipped = 0 } = progress.statusCounts;
  document.title = `Label ${progress.title}`;
  getElement("labelled-count").textContent =
    `${confirmed} of ${progress.frameCount} frames labelled${skipped ? `, ${skipped} skipped` : ""}`;
  getElement("detector-status").textContent = describeDetector(progress.detector);
  getElement("score").textContent = describeScore(progress);
  getElement("check").hidden = !progress.detector.canPropose || progress.heldOutCount >= progress.heldOutTarget;
  getElement("frame-count").textContent = progress.frameCount;
  getElement("frame-number").max = progress.frameCount;
  Object.assign(getElement("review-skipped"), {
    textContent: `Go to a skipped frame (${skipped})`,
    hidden: !skipped,
  });
}

function getInstruction(frame, { boxes, classes }) {
  if (frame.readOnlyReason) return `This frame is read-only. ${frame.readOnlyReason}`;
  if (!classes.length) return "Add a class to begin.";
  if (frame.status === "confirmed") {
    return `${boxes.length ? "Labelled" : "Marked as showing no tools"}. Any change is saved at once.`;
  }
  if (boxes.some((box) => box.isProposal)) return "Dashed boxes are proposals. Fix any that are wrong or missing, then confirm.";
  if (frame.isHeldOut) return "Check frame: it scores the detector, so it gets no proposals. Draw every box.";
  return boxes.length ? "Confirm once every tip has a box." : "Drag a box around each tool tip, or choose No tools.";
}

function describeDetector({ hasFailed, canPropose, isInitial, trainingCount }) {
  if (hasFailed) return "Proposals are unavailable: the terminal says why. Your labels are still saved.";
  if (isInitial) return "Proposals come from your earlier detector.";
  return canPropose ? `The detector has learned from ${trainingCount} frames.` : "Proposals begin after a few frames.";
}

function describeScore({ detector: { score, canPropose }, heldOutCount, heldOutTarget }) {
  if (!heldOutTarget) return "No score: this dataset has no held-out frames.";
  if (!canPropose) return "";
  if (score) {
    const [f1, low, high] = [score.f1, score.low, score.high].map((value) => value.toFixed(2));
    return `Score: ${f1} of 1 on ${score.frameCount} check frames (F1 by tip position; 95% interval ${low} to ${high}).`;
  }
  if (heldOutCount < heldOutTarget) return `No score yet: ${heldOutCount} of ${heldOutTarget} check frames are labelled.`;
  return "No score yet: it needs 10 check frames that differ from the training frames.";
}
