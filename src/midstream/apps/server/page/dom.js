// The page is built from elements and text nodes alone: nothing is ever parsed as HTML.

/** `make("p.note", "text", child)` */
export function make(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  element.append(...children);
  return element;
}

export function button(name, label, action) {
  return Object.assign(make(name, label), { type: "button", onclick: action });
}

export function add(parent, child) {
  parent.append(child);
  return child;
}

/** Spells out the characters that could make code look like other code. */
export function visible(text) {
  const active = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
  return text.replace(active, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

const stale = new Set();

/** Has `view.draw()` called before the next frame, once however often it is asked. */
export function redraw(view) {
  if (!stale.size) {
    requestAnimationFrame(() => {
      const views = [...stale];
      stale.clear();
      for (const each of views) each.draw();
    });
  }
  stale.add(view);
}
