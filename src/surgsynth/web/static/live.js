// The live page: its display, its keys, and the controls that only affect this page.

import { getElement, toggleFullscreen } from "/static/dom.js";
import * as controls from "/static/live_controls.js";
import { pollFrames } from "/static/live_frames.js";
import { STEREO_MODES, StereoViewer } from "/static/stereo_viewer.js";

const METRICS_WINDOW_MS = 2000;
const METRICS_INTERVAL_MS = 500;
const IDLE_MS = 3000;

const canvas = document.querySelector("canvas");
const viewer = new StereoViewer(canvas);
const frameSamples = []; // { drawTime, latency } of each frame in the metrics window
let currentViews = [];
let viewSize = { width: 16, height: 9 };
let isStereo = false;
let isTranslated = true;
let idleTimer;

function toggleTranslation() {
  isTranslated = !isTranslated;
  getElement("version").textContent = isTranslated ? "Translated" : "Original";
  getElement("translation").ariaPressed = isTranslated;
}

function setMode(mode) {
  viewer.mode = STEREO_MODES.includes(mode) ? mode : STEREO_MODES[0];
  localStorage.mode = viewer.mode;
  getElement("mode").value = viewer.mode;
  viewer.drawViews();
}

function cycleMode() {
  const index = STEREO_MODES.indexOf(viewer.mode);
  setMode(STEREO_MODES[(index + 1) % STEREO_MODES.length]);
}

function setSwapped(isSwapped) {
  viewer.isSwapped = isSwapped;
  localStorage.isSwapped = isSwapped;
  getElement("swap").ariaPressed = isSwapped;
  viewer.drawViews();
}

// The server skips a view that is not shown, and resolution that the canvas lacks.
function getFrameQuery() {
  const columnCount = isStereo && viewer.mode === "side-by-side" ? 2 : 1;
  const rowCount = isStereo && viewer.mode === "rows" ? 2 : 1;
  const scale = Math.min(canvas.width / columnCount / viewSize.width, canvas.height / viewSize.height);
  const query = {
    translated: isTranslated,
    width: Math.round(scale * viewSize.width),
    height: Math.round((scale * viewSize.height) / rowCount),
  };
  return viewer.mode === "mono" ? { ...query, view: Number(viewer.isSwapped) } : query;
}

function showFrame({ views, size }, captureTime) {
  viewSize = size;
  viewer.setViews(views, size);
  for (const view of currentViews) view.close();
  currentViews = views;
  requestAnimationFrame(() => {
    const drawTime = performance.now();
    frameSamples.push({ drawTime, latency: drawTime - captureTime });
  });
}

function showState(state, requestTime) {
  isStereo = state.isStereo;
  for (const control of document.querySelectorAll(".stereo")) control.hidden = !isStereo;
  controls.showState(state, requestTime);
}

function showError(message) {
  getElement("error").textContent = message;
}

function updateMetrics() {
  const windowStart = performance.now() - METRICS_WINDOW_MS;
  while (frameSamples[0]?.drawTime < windowStart) frameSamples.shift();
  const latencies = frameSamples.map(({ latency }) => latency).sort((first, second) => first - second);
  getElement("rate").textContent = Math.round((1000 * frameSamples.length) / METRICS_WINDOW_MS);
  getElement("latency").textContent = Math.round(latencies[latencies.length >> 1] ?? 0);
}

// In full screen, the controls are removed while there is no input.
function resetIdleTimer() {
  const { classList } = document.documentElement;
  classList.remove("idle");
  clearTimeout(idleTimer);
  idleTimer = setTimeout(() => classList.add("idle"), IDLE_MS);
}

const keyActions = {
  " ": toggleTranslation,
  arrowleft: () => controls.stepStrength(-1),
  arrowright: () => controls.stepStrength(1),
  l: controls.cycleLook,
  m: cycleMode,
  s: () => setSwapped(!viewer.isSwapped),
  p: controls.saveSnapshot,
  r: controls.toggleRecording,
  f: toggleFullscreen,
};

function handleKey(event) {
  resetIdleTimer();
  const key = event.key.toLowerCase();
  const isArrow = key.startsWith("arrow");
  const isForControl = (key === " " || isArrow) && event.target.matches(isArrow ? "select, input" : "select, button");
  if (!keyActions[key] || isForControl || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (isArrow || !event.repeat) keyActions[key]();
}

addEventListener("keydown", handleKey);
// A tap shows the controls only once it has ended, so that it cannot activate one.
addEventListener("click", resetIdleTimer);
addEventListener("input", resetIdleTimer);
addEventListener("pointermove", ({ pointerType }) => pointerType === "mouse" && resetIdleTimer());
// A control that a pointer has used releases the focus, so that Space switches the view again.
addEventListener("click", ({ detail, target }) => detail && target.closest("button")?.blur());
addEventListener("change", ({ target }) => target.matches("select:hover") && target.blur());
getElement("mode").append(...STEREO_MODES.map((mode) => new Option(mode)));
getElement("mode").onchange = ({ target }) => setMode(target.value);
getElement("look").onchange = ({ target }) => controls.setLook(target.selectedIndex);
getElement("strength").oninput = ({ target }) => controls.setStrength(target.valueAsNumber);
getElement("translation").onclick = keyActions[" "];
getElement("swap").onclick = keyActions.s;
getElement("snapshot").onclick = keyActions.p;
getElement("record").onclick = keyActions.r;
getElement("fullscreen").onclick = keyActions.f;
getElement("fullscreen").hidden = !document.fullscreenEnabled;
setMode(new URLSearchParams(location.search).get("mode") ?? localStorage.mode);
setSwapped(localStorage.isSwapped === "true");
setInterval(updateMetrics, METRICS_INTERVAL_MS);
pollFrames({ getQuery: getFrameQuery, onFrame: showFrame, onState: showState, onError: showError });
