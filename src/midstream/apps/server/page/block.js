// A block of code, with the state of each statement, and what it gave.

import { add, copyable, duration, folded, make, patch, redraw, visible } from "./dom.js";
import { highlighted } from "./highlight.js";

const MOST_OUTPUT = 200_000;

export class Block {
  #language;
  #lines = [];
  #changed = new Set();
  #statements = new Map();
  #code = make("div.code");
  #output = null;
  #tables = [];

  constructor(language) {
    this.#language = language;
    this.results = make("div.results");
    const source = () => this.#lines.map((line) => line.text).join("\n");
    const code = copyable(make("div", make("div.language", language), this.#code), "code", source);
    this.element = make("div.block", code, this.results);
  }

  write(text) {
    text.split("\n").forEach((piece, index) => {
      if (index === 0 && this.#lines.length) this.#lines.at(-1).text += piece;
      else this.#lines.push({ text: piece, element: add(this.#code, make("div.line")) });
      this.#change(this.#lines.at(-1), {});
    });
  }

  queue({ id, line, source }) {
    const lines = this.#lines.slice(line - 1, line - 1 + source.trimEnd().split("\n").length);
    this.#statements.set(id, { lines, source });
    this.#mark(lines, "queued", "queued");
  }

  start({ id, time }) {
    const statement = Object.assign(this.#statements.get(id), { began: time });
    this.#mark(statement.lines, "running", "running");
  }

  /** If the person refused one of its calls, that call says so, and the error would only repeat it. */
  end({ id, status, error, time }, wasRefused) {
    const { lines, began } = this.#statements.get(id);
    if (wasRefused && status !== "done") return this.#mark(lines, "interrupted", "stopped");
    this.#mark(lines, status, status === "done" ? duration(time - began) : status);
    if (error) this.results.append(make(status === "failed" ? "pre.error" : "pre", visible(error)));
  }

  /** An answer that was written out in the code is shown once, as the answer. */
  hideAnswer() {
    const last = [...this.#statements.values()].findLast(({ began }) => began);
    if (
      !/^final_answer\(\s*(?:value\s*=\s*)?r?("""|'''|"|')(?:(?!\1)[^\\]|\\.)*\1,?\s*\)\s*$/s.test(last?.source ?? "")
    )
      return;
    for (const { element } of last.lines) element.hidden = true;
    this.element.hidden = this.#lines.every(({ element, text }) => element.hidden || !text.trim());
  }

  /** A table takes the place of its text, which may come before or after it. */
  showTable(table, printed) {
    this.results.append(table);
    if (printed) this.#tables.push(printed);
    if (this.#output) redraw(this.#output);
  }

  print(text) {
    if (this.results.lastChild !== this.#output?.element) this.#output = newOutput(this.results, this.#tables);
    const output = this.#output;
    output.text += text;
    if (output.text.length > MOST_OUTPUT) {
      const half = MOST_OUTPUT / 4;
      output.text = `${output.text.slice(0, half)}\n[… left out here …]\n${output.text.slice(-half)}`;
    }
    redraw(output);
  }

  /** The reply is over, so what is not yet a statement never runs. */
  close() {
    const left = this.#lines.filter(({ state, text }) => !state && /^\s*[^\s#]/.test(text));
    this.#mark(left, "skipped", "not run");
    for (const { lines } of this.#statements.values()) {
      // Only a killed server leaves a statement without its end.
      if (lines[0]?.state === "running") this.#mark(lines, "interrupted", "outcome unknown");
      if (lines[0]?.state === "queued") this.#mark(lines, "skipped", "not run");
    }
  }

  draw() {
    for (const { element, text, state, label } of this.#changed) {
      element.className = `line ${state ?? ""} ${text ? "" : "blank"}`;
      const source = make("code", ...highlighted(visible(text), this.#language));
      patch(element, [source, ...(label ? [make("span.state", label)] : [])]);
    }
    this.#changed.clear();
  }

  #mark(lines, state, label) {
    for (const [index, line] of lines.entries()) this.#change(line, { state, label: index ? "" : label });
  }

  #change(line, changes) {
    this.#changed.add(Object.assign(line, changes));
    redraw(this);
  }
}

function newOutput(parent, tables) {
  const shown = Object.assign(make("pre.output"), { tabIndex: 0 });
  const fold = folded(shown, 0, "lines");
  const output = {
    element: add(
      parent,
      copyable(make("div", fold), "output", () => shown.textContent),
    ),
    text: "",
    draw() {
      const text = asOnATerminal(tables.reduce((rest, each) => rest.replace(`${each}\n`, ""), output.text));
      output.element.hidden = !text;
      patch(shown, [text]);
      fold.resize(text.split("\n").length);
    },
  };
  return output;
}

/** Without colour codes, and with only the last state of a progress bar. */
function asOnATerminal(text) {
  const lines = text
    .replace(/\x1b\[[0-9;]*[A-Za-z]/g, "")
    .trimEnd()
    .split(/\r?\n/);
  return visible(lines.map((line) => line.slice(line.lastIndexOf("\r") + 1)).join("\n"));
}
