// Hands each event to the agent or role that it comes from, and keeps the approvals that wait.

import { add, button, make, visible } from "./dom.js";
import { Speaker, argumentList } from "./speaker.js";

export class Transcript {
  running = false;
  #speakers = new Map();
  #cards = new Map();
  #detached = new Map();
  #element;
  #tray;
  #answer;
  #skew = 0;

  constructor(element, tray, answer) {
    [this.#element, this.#tray, this.#answer] = [element, tray, answer];
    element.replaceChildren();
    tray.replaceChildren();
  }

  get waiting() {
    return this.#cards.size > 0;
  }

  show(event) {
    const { type, parent } = event;
    this.#skew = event.time - Date.now() / 1000;
    const owner = type === "call_ended" && this.#detached.get(event.id);
    if (owner) return owner.call_ended(event);
    if (type === "task_started" || !this.#speakers.has(parent)) this.#begin(event);
    this.#speakers.get(parent)[type]?.(event);
    if (type === "call_detached") this.#detached.set(event.id, this.#speakers.get(parent));
    if (type === "approval_requested") this.#ask(event);
    if (type === "approval_answered") this.#dismiss(event.id);
    if (type === "task_started" && !parent) this.running = true;
    if (type === "task_ended") {
      this.#speakers.delete(parent);
      if (parent) return;
      this.running = false;
      this.#speakers.forEach((role) => role.abandon());
      this.#speakers.clear();
      [...this.#cards.keys()].forEach((id) => this.#dismiss(id));
    }
  }

  #begin({ type, parent, roles }) {
    const call = [...this.#speakers.values()].map((each) => each.calls.get(parent)).find(Boolean);
    let place = call?.element ?? this.#element;
    if (parent && type === "task_started") {
      place = add(place, make("details.role", make("summary", roles.at(-1))));
      place.open = true;
    }
    this.#speakers.set(parent, new Speaker(place, () => Date.now() / 1000 + this.#skew));
  }

  #ask({ id, tool, arguments: values, roles }) {
    const note = Object.assign(make("input"), { placeholder: "Why not? (optional)", ariaLabel: "Why not?" });
    const decide = (approved) => () => this.#answer({ type: "approval", id, approved, note: note.value });
    note.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      decide(false)();
    };
    const card = make(
      "section.approval",
      make("h2", `Allow ${roles.at(-1) ?? "the agent"} to call `, make("code", visible(tool)), "?"),
      argumentList(values),
      make("div.controls", note, button("button", "Refuse", decide(false)), button("button.primary", "Allow", decide(true))),
    );
    this.#cards.set(id, add(this.#tray, card));
  }

  #dismiss(id) {
    this.#cards.get(id)?.remove();
    this.#cards.delete(id);
  }
}
