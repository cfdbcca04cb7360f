// Colours code.

import { make } from "./dom.js";
import { lowlight } from "./vendor/libraries.js";

const LONGEST = 20_000;

export function highlighted(code, language) {
  const name = language === "shell" ? "bash" : language;
  return lowlight.registered(name) && code.length < LONGEST
    ? lowlight.highlight(name, code).children.map(toNode)
    : [code];
}

function toNode({ value, properties, children }) {
  return value ?? make(`span.${properties.className.join(".")}`, ...children.map(toNode));
}
