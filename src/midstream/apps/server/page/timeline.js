// One step's clock: when the model wrote, and when code and tools ran, from the events' own times.

import { duration, make, redraw } from "./dom.js";

const MOST_BARS = 400;
const MOST_TRACKS = 32;
const TICK_MS = 100;

export class Timeline {
  #spans = new Map();
  #heading = make("summary");
  #chart = make("div.chart");
  #number;
  #began;
  #ended;
  #now;
  #tick;

  /** `now` gives the server's time. */
  constructor({ number, time }, now) {
    [this.#number, this.#began, this.#now] = [number, time, now];
    this.element = make("details.timeline", this.#heading, this.#chart);
    this.begin("waiting", "Model", "waiting", time, "Waiting for the first token");
  }

  /** The last moment that anything began or ended. */
  get latest() {
    return [...this.#spans.values()].reduce((time, span) => Math.max(time, span.end ?? span.start), 0);
  }

  /** The model wrote something. */
  wrote(time) {
    if (this.#spans.has("writing") || this.#spans.get("waiting").end) return;
    this.end("waiting", time);
    this.begin("writing", "Model", "writing", time, "Writing");
  }

  replyEnded(time) {
    this.end("waiting", time);
    this.end("writing", time);
  }

  begin(id, row, kind, start, title) {
    if (row !== "Model" && this.#spans.size <= 2) this.element.open = true;
    this.#spans.set(id, { row, kind, start, title });
    redraw(this);
  }

  end(id, time, failed = false) {
    const span = this.#spans.get(id);
    if (span && !span.end) Object.assign(span, { end: time, failed });
  }

  close(time) {
    this.#ended = time;
    redraw(this);
  }

  draw() {
    const last = this.#ended ?? this.#now();
    const total = Math.max(last - this.#began, 0.001);
    const spans = [...this.#spans.values()].map((span) => ({ ...span, end: span.end ?? last }));
    const shared = overlap(spans);
    const parts = [`Step ${this.#number}`, duration(total)];
    if (shared >= 0.001) parts.push(`ran for ${duration(shared)} while the model wrote`);
    this.#heading.textContent = parts.join(" · ");

    const bar = ({ kind, start, end, title, failed }) => {
      const element = make(`span.bar.${failed ? "failed" : kind}`);
      element.title = `${title}\n${duration(end - start)}`;
      element.style.left = `min(100% - 3px, ${(100 * (start - this.#began)) / total}%)`;
      element.style.width = `${(100 * (end - start)) / total}%`;
      return element;
    };
    const rows = ["Model", "Code", "Tools", "You"].flatMap((row) =>
      tracks(spans.filter((span) => span.row === row).slice(0, MOST_BARS)).flatMap((track, index) => [
        make("span", index ? "" : row),
        make("div.track", ...track.map(bar)),
      ]),
    );
    this.#chart.replaceChildren(...rows);
    if (!this.#ended && this.element.isConnected) {
      clearTimeout(this.#tick);
      this.#tick = setTimeout(() => redraw(this), TICK_MS);
    }
  }
}

/** Spans that overlap go on separate tracks. Those that would need more are left out. */
function tracks(spans) {
  const found = [];
  for (const span of spans) {
    const free = found.find((track) => track.at(-1).end <= span.start);
    if (free) free.push(span);
    else if (found.length < MOST_TRACKS) found.push([span]);
  }
  return found;
}

/** The seconds in which the model was writing and a statement or a tool was running. */
function overlap(spans) {
  const writing = spans.find((span) => span.kind === "writing");
  if (!writing) return 0;
  let [total, counted] = [0, writing.start];
  for (const { row, start, end } of spans) {
    if (row !== "Code" && row !== "Tools") continue;
    total += Math.max(0, Math.min(end, writing.end) - Math.max(start, counted));
    counted = Math.max(counted, end);
  }
  return total;
}
