// The reader's page. It identifies an item only by its 1-based position in the reader's order.

import { AnswerQueue } from "/static/answer_queue.js";
import { getElement, toggleFullscreen } from "/static/dom.js";
import { InputGuard } from "/static/input_guard.js";
import { MediaPlayer } from "/static/media_player.js";
import { fetchWithRetry } from "/static/network.js";
import { findUnansweredQuestion, getRequiredQuestions, getShortcuts, QuestionForm } from "/static/question_form.js";
import { ServerClock } from "/static/server_clock.js";
import { STEREO_MODES, StereoViewer } from "/static/stereo_viewer.js";

const IME_KEY_CODE = 229;

const baseUrl = location.pathname;
const viewStorageKey = `${baseUrl}/view`;
const clock = new ServerClock();
const study = await fetchStudy();
const items = study.items.map(({ isWarmUp, questionNames, answers }, index) => ({
  position: index + 1,
  isWarmUp,
  questions: study.questions.filter(({ name }) => questionNames.includes(name)),
  answers: new Map(Object.entries(answers)),
}));
const shortcuts = new Set(study.questions.flatMap(getShortcuts));
const viewer = new StereoViewer(document.querySelector("canvas"));
const guard = new InputGuard(getElement("scroll-area"), renderPage);
const form = new QuestionForm(getElement("questions"), guard, {
  maxTextLength: study.maxTextLength,
  onAnswer: saveAnswer,
});
const player = new MediaPlayer(viewer, `${baseUrl}/items`, {
  itemCount: items.length,
  isStereo: study.isStereo,
  onChange: renderPage,
});
const queue = new AnswerQueue(`${baseUrl}/answers`, clock, {
  onChange: renderPage,
  onSuperseded: applyStoredAnswer,
});
let currentItem;

async function fetchStudy() {
  const { headers, body } = await fetchWithRetry(`${baseUrl}/state`, (message) => showStatus(message, true));
  clock.synchronize(headers);
  return JSON.parse(await body.text());
}

function saveAnswer(item, name, value) {
  const view = study.isStereo ? { mode: viewer.mode, swapped: viewer.isSwapped } : {};
  queue.enqueueAnswer(item.position, name, value, view);
}

function applyStoredAnswer(position, name, value) {
  items[position - 1].answers.set(name, value);
  renderPage();
}

function showStatus(message, isError) {
  getElement("status").textContent = message;
  getElement("status").classList.toggle("error", isError);
}

function getStatusMessage() {
  if (guard.isDiscardingKeys) return "Keys before the item was shown are ignored.";
  if (player.state === "loading") return "Loading…";
  if (player.state === "paused") return "Play the clip to answer.";
  return queue.isEmpty ? "All answers are saved." : "Saving…";
}

function renderPage() {
  const { position, isWarmUp, answers } = currentItem;
  const nextLabel = position === items.length ? "Finish" : "Next";
  const unansweredCount = getRequiredQuestions(currentItem).filter(({ name }) => !answers.has(name)).length;
  const error = queue.error || player.error;
  guard.setMediaReady(player.state === "ready");
  form.renderState(player.state === "loading");
  showStatus(error || getStatusMessage(), Boolean(error) || guard.isDiscardingKeys);
  getElement("position").textContent = `${isWarmUp ? "Warm-up: item" : "Item"} ${position} of ${items.length}`;
  getElement("progress").value = items.filter((item) => !findUnansweredQuestion(item)).length / items.length;
  getElement("play").hidden = player.state !== "paused";
  getElement("back").disabled = position === 1;
  getElement("next").disabled = unansweredCount > 0;
  getElement("next").textContent = unansweredCount ? `${nextLabel} (${unansweredCount} left)` : `${nextLabel} ↵`;
  getElement("completion-message").textContent = queue.isEmpty
    ? "Thank you. All your answers are saved."
    : "Saving your last answers. Please keep this page open.";
}

function showWelcome() {
  getElement("welcome").showModal();
  getElement("welcome").scrollTop = 0; // autofocus scrolls to the Start button
}

function navigateTo(position) {
  if (position > items.length) {
    getElement("completion").showModal();
    return;
  }
  currentItem = items[position - 1];
  form.showItem(currentItem);
  player.showItem(position);
}

function getKeyAction(event) {
  const { key, target } = event;
  const goForward = () => getElement("next").click();
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) return goForward;
  if (target.matches("textarea")) return key === "Escape" ? () => target.blur() : undefined;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("select")) return undefined;
  if (shortcuts.has(key.toUpperCase())) return () => form.answerByKey(event);
  if (event.shiftKey || (key === "Enter" && target.matches("button"))) return undefined;
  return {
    Enter: goForward,
    ArrowRight: goForward,
    ArrowLeft: () => getElement("back").click(),
    ArrowUp: () => form.moveMarker(-1),
    ArrowDown: () => form.moveMarker(1),
  }[key];
}

function handleKeyDown(event) {
  if (event.isComposing || event.keyCode === IME_KEY_CODE) return;
  // A held Enter must not activate a button that has just received focus.
  if (event.repeat && event.key === "Enter" && event.target.matches("button")) event.preventDefault();
  const action = document.querySelector("dialog[open]") ? undefined : getKeyAction(event);
  if (!action) return;
  event.preventDefault();
  if (event.repeat) return;
  action();
  renderPage();
}

function setView(mode, isSwapped) {
  Object.assign(viewer, { mode, isSwapped });
  getElement("mode").value = mode;
  getElement("swap").ariaPressed = isSwapped;
  getElement("welcome-form").elements.mode.value = mode;
  viewer.drawViews();
}

function saveView(mode, isSwapped) {
  localStorage.setItem(viewStorageKey, JSON.stringify([mode, isSwapped]));
  setView(mode, isSwapped);
}

function bindControls() {
  const clickHandlers = {
    back: () => navigateTo(currentItem.position - 1),
    next: () => navigateTo(currentItem.position + 1),
    play: () => player.playVideo(),
    swap: () => saveView(viewer.mode, !viewer.isSwapped),
    fullscreen: toggleFullscreen,
    help: showWelcome,
  };
  for (const [id, handler] of Object.entries(clickHandlers)) {
    getElement(id).onclick = () => {
      getElement(id).blur();
      handler();
    };
  }
  getElement("mode").append(...STEREO_MODES.map((mode) => new Option(mode)));
  getElement("mode").onchange = ({ target }) => {
    target.blur();
    saveView(target.value, viewer.isSwapped);
  };
  getElement("welcome-form").onsubmit = ({ target }) => {
    saveView(target.elements.mode.value, viewer.isSwapped);
    player.playVideo();
  };
  addEventListener("keydown", handleKeyDown);
  addEventListener("beforeunload", (event) => {
    if (!queue.isEmpty) event.preventDefault();
  });
}

function showStudyDetails() {
  document.title = study.title;
  getElement("title").textContent = study.title;
  getElement("instructions").textContent = study.instructions;
  for (const element of document.querySelectorAll(".reader-name")) {
    element.textContent = study.reader;
  }
  for (const element of document.querySelectorAll(".stereo-only")) {
    element.hidden = !study.isStereo;
  }
  document.body.classList.remove("loading");
}

function resumeStudy() {
  const storedView = JSON.parse(localStorage.getItem(viewStorageKey));
  setView(...(storedView ?? [study.view, false]));
  for (const { position, name, value } of queue.entries) {
    items[position - 1].answers.set(name, value);
  }
  const isNew = items.every(({ answers }) => answers.size === 0);
  const unfinishedItem = items.find(findUnansweredQuestion);
  navigateTo(isNew ? 1 : (unfinishedItem?.position ?? items.length));
  if (!isNew && !unfinishedItem) {
    getElement("completion").showModal();
  } else if (isNew || (study.isStereo && !storedView)) {
    showWelcome();
  }
  queue.flushAnswers();
}

bindControls();
showStudyDetails();
resumeStudy();
