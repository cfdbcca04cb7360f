// What every part of the page shares: its elements, the open conversation, errors and dialogs.

import { button, make } from "./dom.js";

/** @type {Record<string, any>} */
export const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));
export const page = { id: "", about: null, onUnauthorized() {}, onChanged() {} };

/** Runs `work`, and shows why if it is refused. Returns whether it worked. */
export async function attempt(work) {
  try {
    await work();
    return true;
  } catch (error) {
    if (error.status === 401) page.onUnauthorized();
    else complain(error.message, error.status === 0);
    return false;
  }
}

/** What only an outage caused is taken down when the connection is back. */
export function complain(text, isOutage = false) {
  ui.problem.textContent = text;
  ui.problem.classList.toggle("outage", isOutage);
}

/** Resolves to the label that was picked, or to "" if the dialog was dismissed. The last is the default. */
export function ask(title, content, ...labels) {
  const choices = labels.map((label, index) => {
    const pick = () => dialog.close(label === "Cancel" ? "" : label);
    return button(index === labels.length - 1 ? "button.primary" : "button", label, pick);
  });
  const dialog = make("dialog.asking", make("h2", title), ...content, make("div.controls", ...choices));
  dialog.ariaLabel = title;
  dialog.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing || !event.target.matches("input")) return;
    event.preventDefault();
    choices.at(-1).click();
  };
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

/** What is typed and attached but not yet sent. It is kept for each conversation, across reloads. */
export function draft(id) {
  return { text: "", files: [], notes: {}, ...JSON.parse(localStorage.getItem(`draft:${id}`) ?? "{}") };
}

export function saveDraft(id, changes) {
  const all = { ...draft(id), ...changes };
  const isEmpty = !(all.text || all.unsent || all.files.length || Object.keys(all.notes).length);
  if (isEmpty) localStorage.removeItem(`draft:${id}`);
  else localStorage.setItem(`draft:${id}`, JSON.stringify(all));
}
