// The card on which a person allows or refuses a call.

import { button, folded, make, visible } from "./dom.js";
import { draft, page, saveDraft } from "./shell.js";

/** A double click on one card must not answer the next, which comes in the same place. */
const DEAF_MS = 700;

/** Each argument whole, under its name. */
export function argumentList(values) {
  const rows = values.flatMap(([name, value]) => {
    const lines = value.split("\n").reduce((sum, line) => sum + Math.ceil((line.length + 1) / 60), 0);
    return [make("dt", visible(name)), make("dd", folded(make("div", visible(value)), lines, "lines", 4))];
  });
  return make("dl", ...rows);
}

export function approvalCard({ id, tool, display, roles }, answer) {
  const conversation = page.id;
  const note = Object.assign(make("input"), { placeholder: "Why not? (optional)", ariaLabel: "Why not?" });
  note.value = draft(conversation).notes[id] ?? "";
  note.oninput = () => saveDraft(conversation, { notes: { ...draft(conversation).notes, [id]: note.value } });
  const choice = (name, label, approved, lasts = "once") =>
    button(name, label, async () => {
      listen(false);
      const said = { type: "approval", id, approved, lasts, note: approved ? "" : note.value };
      if (!(await answer(said))) return listen(true);
      const { [id]: _, ...notes } = draft(conversation).notes;
      saveDraft(conversation, { notes });
    });
  const choices = [choice("button", "Refuse", false), choice("button.primary", "Allow", true)];
  if (display.question) choices.splice(1, 0, choice("button", "Allow in this conversation", true, "conversation"));
  const listen = (now) => choices.map((each) => Object.assign(each, { disabled: !now }));
  listen(false);
  setTimeout(listen, DEAF_MS, true);
  note.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    choices[0].click();
  };
  const asks = [`Allow ${roles.at(-1) ?? "the agent"} to call `, make("code", visible(tool)), "?"];
  const heading = make("h2", ...(display.question ? [visible(display.question)] : asks));
  return make("section.approval", heading, argumentList(display.arguments), make("div.controls", note, ...choices));
}
