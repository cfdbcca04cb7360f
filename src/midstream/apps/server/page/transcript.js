// Hands each event to the agent or role that it comes from, and keeps the approvals that wait.

import { approvalCard } from "./approvals.js";
import { add, make } from "./dom.js";
import { Speaker } from "./speaker.js";

export class Transcript {
  running = false;
  #speakers = new Map();
  #cards = new Map();
  #detached = new Map();
  #element;
  #tray;
  #answer;
  #edit;
  #skew = 0;

  constructor(element, tray, answer, edit) {
    [this.#element, this.#tray, this.#answer, this.#edit] = [element, tray, answer, edit];
    element.replaceChildren();
    tray.replaceChildren();
  }

  get waiting() {
    return this.#cards.size > 0;
  }

  show(event) {
    const { type, parent } = event;
    this.#skew = event.time - Date.now() / 1000;
    if (type === "rewound") return this.#rewind(event);
    const owner = type === "call_ended" && this.#detached.get(event.id);
    if (owner) return owner.call_ended(event);
    if (type === "task_started" || !this.#speakers.has(parent)) this.#begin(event);
    this.#speakers.get(parent)[type]?.(event);
    if (type === "call_detached") this.#detached.set(event.id, this.#speakers.get(parent));
    if (type === "approval_requested") this.#cards.set(event.id, add(this.#tray, approvalCard(event, this.#answer)));
    if (type === "approval_answered") this.#dismiss(event.id);
    if (type === "task_started" && !parent) this.running = true;
    if (type === "task_ended") {
      this.#speakers.delete(parent);
      if (parent) return;
      this.running = false;
      for (const role of this.#speakers.values()) role.abandon();
      this.#speakers.clear();
      if (event.status !== "waiting") for (const id of [...this.#cards.keys()]) this.#dismiss(id);
    }
  }

  #begin({ type, parent, roles }) {
    const call = [...this.#speakers.values()].map((each) => each.calls.get(parent)).find(Boolean);
    let place = call?.element ?? this.#element;
    if (parent && type === "task_started") {
      place = add(place, make("details.role", make("summary", roles.at(-1))));
      place.open = true;
    }
    this.#speakers.set(parent, new Speaker(place, () => Date.now() / 1000 + this.#skew, this.#edit));
  }

  #rewind({ to, detail }) {
    const tasks = [...this.#element.children];
    const first = tasks.findIndex((each) => Number(each.dataset.sequence) >= to);
    for (const each of first < 0 ? [] : tasks.slice(first)) each.remove();
    this.#speakers.clear();
    if (detail) this.#element.append(make("p.notice", detail));
  }

  #dismiss(id) {
    this.#cards.get(id)?.remove();
    this.#cards.delete(id);
  }
}
