// What can be done to a whole conversation: rename, export, branch, undo, rewind and delete.

import * as api from "./api.js";
import { type } from "./composer.js";
import { make, save } from "./dom.js";
import { ask, attempt, complain, page, ui } from "./shell.js";

const EXPORTS = { Script: ["script", "py"], Markdown: ["markdown", "md"], Notebook: ["notebook", "ipynb"] };
const UNDONE = {
  restored: "Restored",
  removed: "Removed",
  left_alone: "Changed since, so left alone",
  not_covered: "Not covered",
};

const ACTIONS = {
  async rename(id) {
    const title = Object.assign(make("input"), { value: ui.title.textContent, ariaLabel: "Title", maxLength: 200 });
    if (await ask("Rename", [title], "Cancel", "Rename")) await api.rename(id, title.value);
  },
  async export(id) {
    const chosen = EXPORTS[await ask("Export as", [], "Cancel", ...Object.keys(EXPORTS))];
    if (chosen) save(await api.exported(id, chosen[0]), `${id}.${chosen[1]}`);
  },
  async branch(id) {
    location.hash = (await api.command(id, { type: "fork", into: api.newId() })).id;
  },
  async undo(id) {
    const report = await api.command(id, { type: "undo" });
    const lines = Object.entries(UNDONE).flatMap(([key, label]) => {
      const paths = Array.isArray(report[key]) ? report[key] : Object.keys(report[key] ?? {});
      return paths.length ? make("p", `${label}: ${paths.join(", ")}`) : [];
    });
    page.onChanged();
    await ask("Undo", lines.length ? lines : [make("p", report.detail ?? "There is no change to undo.")], "Close");
  },
  async delete(id) {
    const warning = make("p", "Its files are deleted too. This cannot be undone.");
    if (!(await ask(`Delete “${ui.title.textContent}”?`, [warning], "Cancel", "Delete"))) return;
    await api.remove(id);
    localStorage.removeItem(`draft:${id}`);
    location.hash = "";
  },
};

/** Goes back to before a message, and puts that in the box. */
export function edit(sequence, text) {
  return attempt(async () => {
    const id = page.id;
    const what = make("p", "Later messages, variables and files are taken back. What tools did is not.");
    if (!(await ask("Edit this message?", [what], "Cancel", "Go back"))) return;
    await api.command(id, { type: "rewind", to: sequence });
    if (id === page.id) type(text);
    page.onChanged();
  });
}

ui.actions.onclick = async ({ target }) => {
  if (!target.value) return;
  ui.actions.open = false;
  complain("");
  await attempt(() => ACTIONS[target.value](page.id));
  page.onChanged();
};
