// Draws one task of the agent, or of a role. Each method takes the event that it is named after.

import { argumentList } from "./approvals.js";
import { Block } from "./block.js";
import { add, button, copyable, duration, folded, make, patch, redraw, visible } from "./dom.js";
import { fileLink, picture } from "./files.js";
import { markdown } from "./markdown.js";
import { dataTable } from "./table.js";
import { Timeline } from "./timeline.js";

const MOST_CALLS = 200;
const ENDINGS = { cut: "Stopped", limit: "Reached a limit", failed: "Failed", waiting: "Waiting" };

const clip = (line, width) => (line.length > width ? `${line.slice(0, width - 1)}…` : line);
const inline = ({ media_type, data }, alt) => picture(`data:${media_type};base64,${data}`, alt);

function signature({ tool, display }) {
  const listed = display.arguments.map(([name, value]) => `${name}=${clip(value, 200).replace(/\s+/g, " ")}`);
  return visible(clip(`${tool}(${listed.join(", ")})`, 200));
}

function callLine(event, status) {
  const state = make("span.state", status);
  const details = make(
    "details",
    make("summary", make("code", signature(event)), state),
    argumentList(event.display.arguments),
  );
  return { element: make(`div.call.${status}`, details), details, state, began: event.time };
}

export class Speaker {
  /** By id: `element` has the call's line, and is where its role, if it is one, is drawn. */
  calls = new Map();
  #sources = new Map();
  #body;
  #now;
  #began;
  #timeline;
  #block;
  #lastBlock;
  #writing;
  #plan;
  #ending;
  #stepCalls = 0;

  #requests = new Map();
  #refused = false;
  #acted = false;
  #answerTable;
  #edit;

  constructor(parent, now, edit) {
    this.element = this.#body = add(parent, make("article.task"));
    [this.#now, this.#edit] = [now, edit];
  }

  task_started({ task, time, roles, sequence, model }) {
    this.#began = time;
    this.element.dataset.sequence = sequence;
    this.element.append(make(roles.length ? "p.brief" : "p.said", task));
    if (model && !roles.length)
      this.element.append(button("button.link.edit", "Edit", () => this.#edit(sequence, task)));
  }

  #showAnswer({ answer, display }) {
    const text = display.answer;
    const lines = text.split("\n").length;
    const prose = this.#writing?.kind === "prose" ? this.#writing : null;
    let shown =
      typeof answer === "string"
        ? markdown(answer)
        : [folded(Object.assign(make("pre", text), { tabIndex: 0 }), lines, "lines")];
    const table = display.table ? dataTable(display.table, "answer") : this.#answerTable;
    if (table) shown = [table];
    if (this.#ending === "answer") this.#lastBlock?.hideAnswer();
    // Prose that is the answer is marked where it stands, so that a selection in it is kept.
    const isShown = prose?.all.trim() === text.trim();
    const marked = isShown ? prose.element : add(this.element, make("div", make("div.prose", ...shown)));
    marked.classList.add("answer");
    if (!table) copyable(marked, "answer", () => text);
  }

  task_ended(event) {
    const { status, detail, usage, time, roles } = event;
    this.abandon();
    if (status === "answered") this.#showAnswer(event);
    else this.element.append(make(`p.notice.${status}`, make("strong", `${ENDINGS[status]}. `), detail));
    if (roles.length || !usage.input_tokens) return;
    const about = usage.estimated ? "~" : "";
    const count = (tokens) => about + tokens.toLocaleString("en");
    const parts = [
      duration(time - this.#began),
      `${count(usage.input_tokens)} tokens in, ${count(usage.output_tokens)} out`,
    ];
    if (usage.cost !== null) parts.push(`${about}$${usage.cost.toFixed(4)}`);
    this.element.append(make("p.totals", parts.join(" · ")));
  }

  /** Ends what a killed server left open. */
  abandon() {
    if (this.#body !== this.element) this.step_ended({ ending: "", time: this.#timeline.latest });
    for (const [id, { element }] of this.calls) {
      if (element.matches(".running"))
        this.call_ended({ id, status: "cancelled", result: "", time: this.#timeline?.latest });
    }
  }

  step_started(event) {
    this.#timeline = new Timeline(event, this.#now);
    this.#body = make("div.body");
    this.#stepCalls = 0;
    this.element.append(make("section.step", this.#body, this.#timeline.element));
  }

  reply_ended({ time }) {
    this.#timeline?.replyEnded(time);
  }

  step_ended({ ending, time }) {
    this.#block?.close();
    this.#timeline.close(time);
    [this.#body, this.#block, this.#ending] = [this.element, null, ending];
  }

  message_added({ message }) {
    if (!this.#began) return this.#inherit(message);
    // Between steps, what the model is told is a person's correction, or a nudge of ours.
    if (!this.#ending || this.#body !== this.element || message.role !== "user") return;
    const said = message.parts.map((part) => part.text ?? "").join("\n");
    this.element.append(make(this.#ending === "person" ? "p.said" : "p.notice", said));
  }

  /** A branch begins with another conversation's messages, and none of its other events. */
  #inherit({ role, parts }) {
    const text = parts.map((part) => part.text ?? (part.arguments ? JSON.stringify(part.arguments) : "")).join("\n");
    const isFeedback = this.#acted || parts.some((part) => part.type === "call_result");
    this.#acted = role === "assistant" && /^```(py|bash|sh|j|t)\w*$/m.test(text);
    if (role === "assistant") this.element.append(make("div.prose", ...markdown(text)));
    else if (isFeedback) this.element.append(make("details.reasoning", make("summary", "Result"), make("p", text)));
    else this.element.append(make("p.said", text));
  }

  text_written(event) {
    this.#write("prose", event, () => {
      const prose = make("div.prose");
      return { element: make("div", prose), show: (all) => patch(prose, markdown(all)) };
    });
  }

  reasoning_written(event) {
    this.#write("reasoning", event, () => {
      const inner = make("p");
      const element = make("details.reasoning", make("summary", "Reasoning"), inner);
      return { element, show: (all) => patch(inner, [all.trim()]) };
    });
  }

  block_started({ language, time }) {
    this.#timeline?.wrote(time);
    this.#block?.close();
    this.#block = this.#lastBlock = new Block(language);
    this.#body.append(this.#block.element);
  }

  code_written({ text }) {
    this.#block.write(text);
  }

  statement_queued(event) {
    this.#sources.set(event.id, event.source);
    this.#block.queue(event);
  }

  statement_started(event) {
    const title = clip(this.#sources.get(event.id).trim(), 200);
    this.#timeline?.begin(event.id, "Code", "statement", event.time, title);
    this.#block.start(event);
  }

  statement_ended(event) {
    this.#timeline?.end(event.id, event.time, event.status !== "done");
    this.#block.end(event, this.#refused);
    this.#refused = false;
  }

  output_written({ text }) {
    this.#block?.print(text);
  }

  image_shown({ origin, image, path }) {
    const figure = inline(image, path ?? "An image");
    if (path) figure.append(make("figcaption", fileLink(path)));
    (this.calls.get(origin)?.element ?? this.#block?.results ?? this.#body).append(figure);
  }

  table_shown(event) {
    const [table, call] = [dataTable(event), this.calls.get(event.origin)];
    if (!event.origin) this.#answerTable = table;
    else if (call || !this.#block) (call?.element ?? this.#body).append(table);
    else this.#block.showTable(table, event.printed);
  }

  call_started(event) {
    const { id, statement, time } = event;
    this.#timeline?.begin(id, "Tools", "call", time, signature(event));
    const { element } = this.calls.set(id, callLine(event, "running")).get(id);
    const parent = (statement && this.#block?.results) || this.#body;
    if (++this.#stepCalls <= MOST_CALLS) parent.append(element);
    if (this.#stepCalls === MOST_CALLS) parent.append(make("p.notice", "Further calls are left out."));
  }

  call_progressed({ id, progress, total, message }) {
    const amount = total ? `${Math.round((100 * progress) / total)}%` : String(progress);
    this.calls.get(id).state.textContent = clip(`${amount} ${message}`, 60);
  }

  call_detached({ id }) {
    const { element, state } = this.calls.get(id);
    element.className = "call detached";
    state.textContent = "still running, and cannot be stopped";
  }

  call_ended({ id, status, result, time }) {
    this.#timeline?.end(id, time, status !== "done");
    if (!this.calls.has(id)) return; // It began before a restart.
    const { element, details, state, began } = this.calls.get(id);
    element.className = `call ${status}`;
    state.textContent = status === "done" ? duration(time - began) : status;
    if (status === "cancelled")
      state.textContent = result === "It was not made." ? "not made" : "stopped: outcome unknown";
    if (result)
      details.append(folded(make("pre", visible(clip(result, 20_000))), Math.ceil(result.length / 60), "lines"));
  }

  call_repaired({ tool, detail }) {
    this.notice({ text: `Repaired a call of ${tool}: ${detail}`, level: "info" });
  }

  call_refused({ detail }) {
    this.notice({ text: detail, level: "warning" });
  }

  approval_requested(event) {
    this.#requests.set(event.id, event);
    this.#timeline?.begin(`approval ${event.id}`, "You", "deciding", event.time, `Deciding on ${signature(event)}`);
  }

  approval_answered({ id, approved, cancelled, note, time }) {
    this.#timeline?.end(`approval ${id}`, time);
    if (approved || !this.#requests.has(id)) return;
    const { element, state } = callLine(this.#requests.get(id), "cancelled");
    state.textContent = cancelled ? "not made" : "refused";
    this.#refused = !cancelled;
    (this.#block?.results ?? this.#body).append(element, note && make("p.notice", note));
  }

  file_edited({ path, diff }) {
    const kinds = { "+": ".added", "-": ".removed", "@": ".hunk" };
    const lines = visible(diff.slice(Math.max(0, diff.search(/^@@/m))))
      .trimEnd()
      .split("\n");
    const shown = lines.slice(0, 2000).map((line) => make(`div${kinds[line[0]] ?? ""}`, line));
    this.#body.append(
      make(
        "div.block",
        make("div.language", "edited ", fileLink(path)),
        folded(Object.assign(make("pre.diff", ...shown), { tabIndex: 0 }), shown.length, "lines"),
      ),
    );
  }

  plan_updated({ steps, done }) {
    this.#plan?.remove();
    const items = steps.map((step, index) => make(index < done ? "li.done" : "li", step));
    this.#plan = add(this.#body, make("ol.plan", ...items));
  }

  observed({ text, images }) {
    const pictures = images.map((image) => inline(image, "The view"));
    const details = make("details", make("summary", "Observation"), make("pre", visible(clip(text, 20_000))));
    this.#body.append(make("div.call.done", details, ...pictures));
  }

  scored({ environment, success, metrics }) {
    const verdict = success === null ? "Ended" : success ? "Succeeded" : "Did not succeed";
    const listed = Object.entries(metrics).map(([name, value]) => `${name} ${value}`);
    this.notice({ text: `${verdict} in ${environment}. ${listed.join(", ")}`, level: "info" });
  }

  access_granted({ kind, target }) {
    this.notice({ text: `The sandbox was given access (${kind}): ${target}`, level: "info" });
  }

  history_compacted() {
    this.notice({ text: "Earlier messages were summarised, to fit the model's context.", level: "info" });
  }

  notice({ text, level }) {
    this.#body.append(make(level === "warning" ? "p.notice.warning" : "p.notice", text));
  }

  #write(kind, { text, time }, create) {
    this.#timeline?.wrote(time);
    if (this.#writing?.kind !== kind || this.#body.lastChild !== this.#writing.element) {
      if (!text.trim()) return;
      const { element, show } = create();
      const writing = { kind, element: add(this.#body, element), all: "", draw: () => show(writing.all) };
      this.#writing = writing;
    }
    this.#writing.all += text;
    redraw(this.#writing);
  }
}
