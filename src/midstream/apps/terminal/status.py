"""The two rows under the prompt: which keys matter now, and the status line."""

from rich.cells import cell_len
from rich.text import Text

from midstream.apps.approvals import KEYS, choices
from midstream.apps.printable import printable
from midstream.apps.setup import model_name
from midstream.apps.terminal.session import Session

_DOT = " · "


def status_line(session: Session, width: int) -> Text:
    """A narrow window shortens the model's name, and then drops what matters least."""
    usage, backend = session.meter.usage, session.chat and session.chat.backend
    read_only = session.chat and session.chat.permissions.read_only
    about = "~" if usage.estimated else ""
    sandbox = Text(backend or ("no code" if session.chat else "starting"), "dim")
    if backend == "unconfined":
        sandbox = Text("NO SANDBOX", "bold red")
    tokens = f"{about}{_count(usage.input_tokens)} in, {about}{_count(usage.output_tokens)} out"
    parts = {
        "sandbox": sandbox,
        "tokens": Text(tokens, "dim"),
        "cost": Text("" if usage.cost is None else f"{about}${usage.cost:.4f}", "dim"),
        "time": Text(_duration(session.meter.seconds) if session.meter.seconds else "", "dim"),
        "read-only": Text("read-only" if read_only else "", "magenta"),
        "step": Text("step" if session.stepping else "", "magenta"),
    }
    name = Text(printable(model_name(session.agent.model)), "cyan")
    for least in ("tokens", "time", "cost", ""):
        rest = Text().join(Text.assemble((_DOT, "dim"), part) for part in parts.values() if part)
        if rest.cell_len + min(name.cell_len, 10) <= width:
            break
        parts.pop(least, None)
    name.truncate(max(1, width - rest.cell_len), overflow="ellipsis")
    return Text.assemble(name, rest)


def hint_line(session: Session, width: int, *, typing: bool, following: bool) -> Text:
    """As many of the hints as fit, the most useful first."""
    state, style = "", "yellow"
    if session.questions and typing:
        state, style, hints = "waiting for you", "magenta", [("Tab", "answer"), ("Esc", "cut")]
    elif session.questions:
        labels = choices(session.questions[0].request)
        hints = [(key, labels[choice]) for key, choice in KEYS.items() if choice in labels]
        hints.append(("Esc", "cut and correct"))
    elif session.busy:
        state = session.meter.activity or ("working" if session.chat else "starting")
        hints = [
            ("Esc", "cut"),
            ("Up", "edit queued") if session.queue else ("Enter", "add a line"),
        ]
    elif session.stopped:
        hints = [("Enter", "send a correction"), ("Ctrl+R", "retry"), ("/undo", "file changes")]
    else:
        hints = [
            ("/help", ""),
            ("@", "file"),
            (">", "Python"),
            ("!", "shell"),
            ("Ctrl+J", "new line"),
        ]
    if not following:
        hints.insert(0, ("PgDn", "more below"))
    line = Text.assemble((state, style))
    for key, effect in hints:
        if line.cell_len + cell_len(f"{_DOT}{key} {effect}") <= width or not line:
            line.append(_DOT if line else "", "dim").append(key, "bold")
            line.append(f" {effect}".rstrip(), "dim")
    return line


def _count(tokens: int) -> str:
    if tokens < 10_000:
        return f"{tokens:,}"
    return f"{tokens / 1e3:.0f}k" if tokens < 1e6 else f"{tokens / 1e6:.1f}M"


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"
