// The page is built from elements and text nodes alone: nothing is ever parsed as HTML.

/**
 * `make("p.note", "text", child)`
 * @returns {any}
 */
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

export function save(content, name) {
  const link = Object.assign(make("a"), { href: URL.createObjectURL(content), download: name });
  link.click();
  URL.revokeObjectURL(link.href);
}

/** Gives `element` a button that copies what `text()` returns. */
export function copyable(element, what, text) {
  const copy = button("button.copy", "", async () => {
    // A page that is served over plain HTTP has no clipboard of its own.
    if (navigator.clipboard) await navigator.clipboard.writeText(text());
    else copyBySelecting(text());
    copy.classList.add("copied");
    setTimeout(() => copy.classList.remove("copied"), 1500);
  });
  element.classList.add("copyable");
  element.append(Object.assign(copy, { ariaLabel: `Copy ${what}` }));
  return element;
}

function copyBySelecting(value) {
  const box = add(document.querySelector("dialog[open]") ?? document.body, Object.assign(make("textarea"), { value }));
  box.select();
  document.execCommand("copy");
  box.remove();
}

/** Shows the start of something long. It has no scrollbar of its own, which would trap a swipe. */
export function folded(element, count, unit, most = 14) {
  const toggle = button("button.link.unfold", "", () => {
    toggle.ariaExpanded = String(toggle.ariaExpanded !== "true");
    fold.resize(count);
  });
  const fold = make("div.fold", element, toggle);
  fold.resize = (now) => {
    const isOpen = toggle.ariaExpanded === "true";
    [count, toggle.hidden, toggle.ariaExpanded] = [now, now <= most, String(isOpen)];
    toggle.textContent = now <= most ? "" : isOpen ? "Show less" : `Show ${now.toLocaleString("en")} ${unit}`;
    fold.classList.toggle("closed", now > most && !isOpen);
  };
  fold.resize(count);
  return fold;
}

/** Like `replaceChildren`, but what is unchanged or only longer stays, and so does a selection in it. */
export function patch(parent, nodes) {
  nodes.forEach((each, index) => {
    const [old, fresh] = [parent.childNodes[index], typeof each === "string" ? new Text(each) : each];
    if (!old) parent.append(fresh);
    else if (old.isEqualNode(fresh) || (fresh.dataset?.key && old.dataset?.key === fresh.dataset.key)) return;
    else if (old instanceof Text && fresh.data?.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else if (!(old instanceof Text) && old.cloneNode().isEqualNode(fresh.cloneNode()))
      patch(old, [...fresh.childNodes]);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}
