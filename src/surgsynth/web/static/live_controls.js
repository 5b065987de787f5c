// The controls whose state is on the server, and so is the same on every page.

import { getElement } from "/static/dom.js";

const COMMAND_TIMEOUT_MS = 30_000;
const MESSAGE_MS = 6000;
const STRENGTH_STEP = 10;

let state = { looks: [] };
let commandQueue = Promise.resolve();
let pendingCount = 0;
let lastCommandTime = 0;
let messageTimer;

// Ignores a state that was requested before the last command finished, which would undo the user's input.
export function showState(newState, requestTime) {
  if (pendingCount || requestTime < lastCommandTime) return;
  const previous = state;
  state = newState;
  if (JSON.stringify(state.looks) !== JSON.stringify(previous.looks)) {
    getElement("look").replaceChildren(...state.looks.map((name) => new Option(name)));
    getElement("looks").hidden = state.looks.length < 2;
  }
  if (state.look !== previous.look) {
    getElement("look").selectedIndex = state.look;
  }
  if (state.strength !== previous.strength) showStrength(100 * state.strength);
  if (state.recordingError !== previous.recordingError) showMessage(state.recordingError ?? "", true);
  const isRecording = state.recordingSeconds !== null;
  getElement("record").ariaPressed = isRecording;
  setText("record-action", isRecording ? "Stop" : "Record");
  getElement("recording").hidden = !isRecording;
  if (isRecording) setText("duration", formatDuration(state.recordingSeconds));
}

export function setStrength(percent) {
  showStrength(percent);
  sendCommand({ strength: getElement("strength").valueAsNumber / 100 });
}

export function stepStrength(direction) {
  setStrength(getElement("strength").valueAsNumber + direction * STRENGTH_STEP);
}

export function setLook(index) {
  getElement("look").selectedIndex = index;
  sendCommand({ look: index });
}

export function cycleLook() {
  if (state.looks.length) setLook((getElement("look").selectedIndex + 1) % state.looks.length);
}

export function saveSnapshot() {
  sendCommand({ snapshot: true });
}

export function toggleRecording() {
  sendCommand({ record: state.recordingSeconds === null });
}

// Commands are sent one at a time, so that they apply in order.
function sendCommand(command) {
  pendingCount++;
  commandQueue = commandQueue.then(async () => {
    const result = await postCommand(command).catch(() => ({ message: "surgsynth did not confirm the command." }));
    pendingCount--;
    lastCommandTime = performance.now();
    if (result.state) showState(result.state, lastCommandTime);
    else state = { ...state, look: undefined, strength: undefined }; // the next state resets the controls
    if (result.message) showMessage(result.message);
  });
}

async function postCommand(command) {
  const response = await fetch("command", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(command),
    signal: AbortSignal.timeout(COMMAND_TIMEOUT_MS),
  });
  return response.json();
}

function showStrength(percent) {
  getElement("strength").value = percent;
  getElement("percent").textContent = `${getElement("strength").value}%`;
}

function showMessage(message, isPersistent = false) {
  clearTimeout(messageTimer);
  getElement("message").textContent = message;
  if (message && !isPersistent) messageTimer = setTimeout(showMessage, MESSAGE_MS, "");
}

// Replacing a text node causes a layout, which would be on every frame.
function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

function formatDuration(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}
