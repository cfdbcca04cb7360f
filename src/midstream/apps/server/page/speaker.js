// Draws one task of the agent, or of a role. Each method takes the event that it is named after.

import { Block } from "./block.js";
import { add, duration, make, redraw, visible } from "./dom.js";
import { fileLink, markdown } from "./markdown.js";
import { Timeline } from "./timeline.js";

const MOST_CALLS = 200;
const ENDINGS = { cut: "Stopped", limit: "Reached a limit", failed: "Failed" };

const text = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const clip = (line, width) => (line.length > width ? `${line.slice(0, width - 1)}…` : line);

/** Each argument whole, under its name. */
export function argumentList(values) {
  const rows = Object.entries(values).flatMap(([name, value]) => [
    make("dt", visible(name)),
    make("dd", visible(text(value))),
  ]);
  return make("dl", ...rows);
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
  #writing;
  #plan;
  #ending;
  #stepCalls = 0;

  constructor(parent, now) {
    this.element = this.#body = add(parent, make("article.task"));
    this.#now = now;
  }

  task_started({ task, time, roles }) {
    this.#began = time;
    this.element.append(make(roles.length ? "p.brief" : "p.said", task));
  }

  task_ended(event) {
    const { status, answer, detail, usage, time, roles } = event;
    this.abandon();
    if (status === "answered" && this.#ending === "answer") {
      const shown = typeof answer === "string" ? markdown(answer) : [make("pre", text(answer))];
      this.element.append(make("div.prose.answer", ...shown));
    } else if (status !== "answered") {
      this.element.append(make(`p.notice.${status}`, make("strong", `${ENDINGS[status]}. `), detail));
    }
    if (roles.length || !usage.input_tokens) return;
    const about = usage.estimated ? "~" : "";
    const count = (tokens) => about + tokens.toLocaleString("en");
    const parts = [duration(time - this.#began), `${count(usage.input_tokens)} tokens in, ${count(usage.output_tokens)} out`];
    if (usage.cost !== null) parts.push(`${about}$${usage.cost.toFixed(4)}`);
    this.element.append(make("p.totals", parts.join(" · ")));
  }

  /** Ends what a killed server left open. */
  abandon() {
    if (this.#body !== this.element) this.step_ended({ time: this.#timeline.latest });
    for (const [id, { element }] of this.calls) {
      if (element.matches(".running")) this.call_ended({ id, status: "interrupted" });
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
    // Between steps, what the model is told is a person's correction, or a nudge of ours.
    if (!this.#ending || this.#body !== this.element || message.role !== "user") return;
    const said = message.parts.map((part) => part.text ?? "").join("\n");
    this.element.append(make(this.#ending === "person" ? "p.said" : "p.notice", said));
  }

  text_written(event) {
    this.#write("prose", event, () => {
      const element = make("div.prose");
      return { element, show: (all) => element.replaceChildren(...markdown(all)) };
    });
  }

  reasoning_written(event) {
    this.#write("reasoning", event, () => {
      const inner = make("p");
      const element = make("details.reasoning", make("summary", "Reasoning"), inner);
      return { element, show: (all) => (inner.textContent = all.trim()) };
    });
  }

  block_started({ language, time }) {
    this.#timeline?.wrote(time);
    this.#block?.close();
    this.#block = new Block(language);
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
    this.#block.end(event);
  }

  output_written({ text }) {
    this.#block?.print(text);
  }

  image_shown({ origin, image, path }) {
    const source = { src: `data:${image.media_type};base64,${image.data}`, alt: path ?? "An image" };
    const figure = make("figure", Object.assign(make("img"), source));
    if (path) figure.append(make("figcaption", fileLink(path)));
    (this.calls.get(origin)?.element ?? this.#block?.results ?? this.#body).append(figure);
  }

  call_started({ id, tool, arguments: values, statement, time }) {
    this.#timeline?.begin(id, "Tools", "call", time, tool);
    const listed = Object.entries(values).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
    const state = make("span.state", "running");
    const summary = make("summary", make("code", visible(clip(`${tool}(${listed.join(", ")})`, 200))), state);
    const details = make("details", summary, argumentList(values));
    const element = make("div.call.running", details);
    this.calls.set(id, { element, details, state, began: time });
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
    const { element, details, state, began } = this.calls.get(id);
    element.className = `call ${status}`;
    state.textContent = status === "done" ? duration(time - began) : status;
    if (status === "cancelled") state.textContent = result === "It was not made." ? "not made" : "stopped: outcome unknown";
    if (result) details.append(make("pre", visible(clip(result, 20_000))));
  }

  call_repaired({ tool, detail }) {
    this.notice({ text: `Mended a call of ${tool}: ${detail}`, level: "info" });
  }

  call_refused({ detail }) {
    this.notice({ text: detail, level: "warning" });
  }

  approval_requested({ id, tool, time }) {
    this.#sources.set(`approval ${id}`, tool);
    this.#timeline?.begin(`approval ${id}`, "You", "deciding", time, `Deciding on ${tool}`);
  }

  approval_answered({ id, approved, note, time }) {
    this.#timeline?.end(`approval ${id}`, time);
    const said = `${approved ? "Allowed" : "Did not allow"} ${this.#sources.get(`approval ${id}`)}. ${note}`;
    (this.#block?.results ?? this.#body).append(make("p.notice", said));
  }

  file_edited({ path, diff }) {
    const kinds = { "+": ".added", "-": ".removed", "@": ".hunk" };
    const lines = visible(diff.slice(Math.max(0, diff.search(/^@@/m)))).trimEnd().split("\n");
    const shown = lines.slice(0, 2000).map((line) => make(`div${kinds[line[0]] ?? ""}`, line));
    this.#body.append(make("div.block", make("div.language", "edited ", fileLink(path)), make("pre.diff", ...shown)));
  }

  plan_updated({ steps, done }) {
    this.#plan?.remove();
    const items = steps.map((step, index) => make(index < done ? "li.done" : "li", step));
    this.#plan = add(this.#body, make("ol.plan", ...items));
  }

  observed({ text, images }) {
    const pictures = images.map(({ media_type, data }) =>
      make("figure", Object.assign(make("img"), { src: `data:${media_type};base64,${data}`, alt: "The view" })),
    );
    const details = make("details", make("summary", "Observation"), make("pre", visible(clip(text, 20_000))));
    this.#body.append(make("div.call.done", details, ...pictures));
  }

  scored({ environment, success, metrics }) {
    const verdict = success === null ? "Ended" : success ? "Succeeded" : "Did not succeed";
    const listed = Object.entries(metrics).map(([name, value]) => `${name} ${value}`);
    this.notice({ text: `${verdict} in ${environment}. ${listed.join(", ")}`, level: "info" });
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
