// A block of code, with the state of each statement, and what it gave.

import { add, duration, make, redraw, visible } from "./dom.js";

const MOST_OUTPUT = 200_000;
const KEYWORDS = `and as assert async await break class continue def del elif else except False finally
  for from if import in is lambda None nonlocal not or pass raise return True try while with yield`;
const PYTHON = new RegExp(
  `(#.*)|("(?:\\\\.|[^"\\\\])*"?|'(?:\\\\.|[^'\\\\])*'?)|\\b(${KEYWORDS.split(/\s+/).join("|")})\\b`,
  "g",
);

export class Block {
  #language;
  #lines = [];
  #changed = new Set();
  #statements = new Map();
  #code = make("div.code");
  #output = null;

  constructor(language) {
    this.#language = language;
    this.results = make("div.results");
    this.element = make("div.block", make("div.language", language), this.#code, this.results);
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
    this.#statements.set(id, { lines });
    this.#mark(lines, "queued", "queued");
  }

  start({ id, time }) {
    const statement = Object.assign(this.#statements.get(id), { began: time });
    this.#mark(statement.lines, "running", "running");
  }

  end({ id, status, error, time }) {
    const { lines, began } = this.#statements.get(id);
    this.#mark(lines, status, status === "done" ? duration(time - began) : status);
    if (error) this.results.append(make(status === "failed" ? "pre.error" : "pre", visible(error)));
  }

  print(text) {
    if (this.results.lastChild !== this.#output?.element) {
      this.#output = { element: add(this.results, make("pre.output")), text: "" };
    }
    const output = this.#output;
    output.text += text;
    if (output.text.length > MOST_OUTPUT) {
      const half = MOST_OUTPUT / 4;
      output.text = `${output.text.slice(0, half)}\n[… left out here …]\n${output.text.slice(-half)}`;
    }
    output.draw ??= () => (output.element.textContent = asOnATerminal(output.text));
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
      const source = this.#language === "python" ? coloured(visible(text)) : [visible(text)];
      element.replaceChildren(make("code", ...source), ...(label ? [make("span.state", label)] : []));
    }
    this.#changed.clear();
  }

  #mark(lines, state, label) {
    lines.forEach((line, index) => this.#change(line, { state, label: index ? "" : label }));
  }

  #change(line, changes) {
    this.#changed.add(Object.assign(line, changes));
    redraw(this);
  }
}

function coloured(line) {
  const nodes = [];
  let done = 0;
  for (const { 0: text, 1: comment, 2: string, index } of line.matchAll(PYTHON)) {
    const kind = comment ? "comment" : string ? "string" : "keyword";
    nodes.push(line.slice(done, index), make(`span.${kind}`, text));
    done = index + text.length;
  }
  return [...nodes, line.slice(done)];
}

/** Without colour codes, and with only the last state of a progress bar. */
function asOnATerminal(text) {
  const lines = text.replace(/\x1b\[[0-9;]*[A-Za-z]/g, "").trimEnd().split(/\r?\n/);
  return visible(lines.map((line) => line.slice(line.lastIndexOf("\r") + 1)).join("\n"));
}
