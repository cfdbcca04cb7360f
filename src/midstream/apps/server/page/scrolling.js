// The view follows the newest line, until the person scrolls up from it.

import { ui } from "./shell.js";

let [following, lastTop] = [true, 0];

function follow(now) {
  following = now;
  ui.jump.hidden = now;
}

function keepUp() {
  notice(); // A scroll in this frame has not been reported yet.
  if (following) ui.scroller.scrollTo(0, ui.scroller.scrollHeight);
  lastTop = ui.scroller.scrollTop;
}

function notice() {
  const { scrollTop, scrollHeight, clientHeight } = ui.scroller;
  const left = scrollHeight - scrollTop - clientHeight;
  if (scrollTop < lastTop && left > 1) follow(false);
  else if (scrollTop > lastTop && left < 40) follow(true);
  lastTop = scrollTop;
}

export function toTheEnd() {
  lastTop = ui.scroller.scrollTop;
  follow(true);
  keepUp();
}

ui.scroller.onscroll = notice;
ui.jump.onclick = toTheEnd;
// Neither a selection nor an opened fold should move away.
document.onselectionchange = () => {
  const { isCollapsed, anchorNode } = getSelection();
  if (!isCollapsed && ui.transcript.contains(anchorNode) && !ui.stop.hidden) follow(false);
};
ui.transcript.onclick = ({ target }) => {
  if (target.closest("summary, .unfold")) follow(false);
};
const growth = new ResizeObserver(keepUp);
growth.observe(ui.transcript);
growth.observe(ui.scroller);
