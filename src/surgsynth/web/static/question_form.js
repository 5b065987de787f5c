// The questions of one item, and the marker on the question that keys answer.

import { createElement } from "/static/dom.js";

const MAX_SHORTCUT_COUNT = 9;

export function getRequiredQuestions(item) {
  return item.questions.filter(({ kind }) => kind !== "text");
}

export function findUnansweredQuestion(item) {
  return getRequiredQuestions(item).find(({ name }) => !item.answers.has(name));
}

export function getShortcuts({ kind, options }) {
  const shortcuts = options.map((option, index) => (kind === "yes-no" ? option[0] : `${index + 1}`));
  return shortcuts.slice(0, MAX_SHORTCUT_COUNT);
}

export class QuestionForm {
  #element;
  #guard;
  #maxTextLength;
  #onAnswer;
  #item;
  #activeQuestion;

  constructor(element, guard, { maxTextLength, onAnswer }) {
    this.#element = element;
    this.#guard = guard;
    this.#maxTextLength = maxTextLength;
    this.#onAnswer = onAnswer;
  }

  showItem(item) {
    this.#item = item;
    this.#activeQuestion = findUnansweredQuestion(item) ?? getRequiredQuestions(item)[0];
    this.#element.replaceChildren(...item.questions.map((question) => this.#createFieldset(question)));
    this.#scrollToActiveQuestion();
  }

  // A text box stays enabled while its item is visible: losing focus would turn typing into shortcuts.
  renderState(isLoading) {
    for (const [index, { name, kind }] of this.#item.questions.entries()) {
      const fieldset = this.#element.children[index];
      const value = this.#item.answers.get(name);
      const textarea = fieldset.querySelector("textarea");
      fieldset.disabled = kind === "text" ? isLoading && textarea !== document.activeElement : !this.#guard.isEnabled;
      fieldset.classList.toggle("current", name === this.#activeQuestion?.name);
      for (const button of fieldset.querySelectorAll("button")) {
        button.ariaPressed = button.value === value;
      }
      if (textarea && textarea !== document.activeElement) textarea.value = value ?? "";
    }
  }

  answerByKey(event) {
    const question = this.#activeQuestion;
    const option = question?.options[getShortcuts(question).indexOf(event.key.toUpperCase())];
    if (!this.#guard.acceptKey(event) || option === undefined) return;
    this.#selectOption(question, option);
    this.#scrollToActiveQuestion();
  }

  moveMarker(step) {
    const questions = getRequiredQuestions(this.#item);
    const index = this.#activeQuestion ? questions.indexOf(this.#activeQuestion) : questions.length;
    this.#activeQuestion = questions[index + step] ?? this.#activeQuestion;
    this.#scrollToActiveQuestion();
  }

  // After the last question the marker is cleared, so that an extra key changes no answer.
  #selectOption(question, option) {
    const item = this.#item;
    const questions = getRequiredQuestions(item);
    const wasFinished = !findUnansweredQuestion(item);
    item.answers.set(question.name, option);
    if (item.questions.length > 1) {
      this.#activeQuestion = wasFinished ? questions[questions.indexOf(question) + 1] : findUnansweredQuestion(item);
    }
    document.activeElement.blur(); // Enter would activate a focused button again
    this.#onAnswer(item, question.name, option);
  }

  // For keyboard input only: scrolling would move another button under a pointer.
  #scrollToActiveQuestion() {
    const index = this.#item.questions.indexOf(this.#activeQuestion);
    this.#element.children[index]?.scrollIntoView({ block: "nearest" });
  }

  #createFieldset(question) {
    const { name, text, kind, ends: scaleLabels } = question;
    const controls = kind === "text" ? [this.#createTextarea(question)] : this.#createButtons(question);
    const legend = createElement("legend", {}, text);
    const fieldset = createElement("fieldset", { name }, legend, createElement("div", {}, ...controls));
    if (scaleLabels) {
      const labels = scaleLabels.map((label) => createElement("span", {}, label));
      fieldset.append(createElement("div", { className: "scale-labels" }, ...labels));
    }
    return fieldset;
  }

  #createButtons(question) {
    const shortcuts = question.kind === "scale" ? [] : getShortcuts(question);
    return question.options.map((option, index) => {
      const button = createElement("button", { type: "button", value: option }, option);
      if (shortcuts[index]) button.dataset.key = shortcuts[index];
      button.onclick = (event) => {
        button.blur();
        if (this.#guard.acceptClick(event)) this.#selectOption(question, option);
      };
      return button;
    });
  }

  #createTextarea({ name, text }) {
    const item = this.#item;
    const textarea = createElement("textarea", {
      rows: 2,
      maxLength: this.#maxTextLength,
      ariaLabel: text,
      placeholder: "Optional. Ctrl+Enter continues.",
    });
    textarea.oninput = () => {
      const value = textarea.value.slice(0, this.#maxTextLength).toWellFormed();
      item.answers.set(name, value);
      this.#onAnswer(item, name, value.trim() ? value : "");
    };
    return textarea;
  }
}
