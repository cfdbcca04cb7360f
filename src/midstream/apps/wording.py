"""How every front end words an answer, a call, a cost and an event."""

import json
from typing import TYPE_CHECKING, Any

from midstream.events import Event, Rewound, Scored
from midstream.messages import Usage

if TYPE_CHECKING:
    from midstream.store.undo import Report


def answer_text(answer: Any) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def call_text(tool: str, arguments: dict[str, Any], width: int = 100) -> str:
    listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    return f"{tool}({listed if len(listed) <= width else listed[: width - 1] + '…'})"


def usage_text(usage: Usage) -> str:
    about = "~" if usage.estimated else ""
    tokens = f"{about}{usage.input_tokens:,} tokens in, {about}{usage.output_tokens:,} out"
    return tokens if usage.cost is None else f"{tokens}, {about}${usage.cost:.4f}"


def score_text(scored: Scored) -> str:
    verdict = {True: "Succeeded", False: "Did not succeed", None: "Ended"}[scored.success]
    metrics = ", ".join(f"{name} {value:g}" for name, value in scored.metrics.items())
    return f"{verdict} in {scored.environment}{metrics and ': '}{metrics}."


def undo_text(report: "Report") -> str:
    moved, sources = report.moved, set(report.moved.values())
    lines = [
        *(f"Moved {source} back to {path}" for path, source in moved.items()),
        *(f"Restored {path}" for path in report.restored if path not in moved),
        *(f"Removed {path}" for path in report.removed if path not in sources),
        *(f"Left {path} alone, as it has changed since" for path in report.left_alone),
        *(f"Could not restore {path}, as no copy was kept" for path in report.not_covered),
        *(f"Did not look into {path}, which may have changed" for path in report.unscanned),
    ]
    if report.too_old:
        lines.append("Some of the tasks are too old to be taken back.")
    elif report and not (report.restored or report.removed):
        lines.append("This task has nothing that can be taken back. The one before is next.")
    return "\n".join(lines) or "There is nothing to undo in this workspace."


def trash_text(report: "Report") -> str:
    from midstream.store.trash import TRASH_DAYS

    folders = ", ".join(map(str, report.trash))
    return (
        f"The task's versions of the files are kept for {TRASH_DAYS} days in {folders}. "
        "`midstream undo --redo` puts them back."
    )


def event_json(event: Event) -> str:
    """One line of strict, ASCII JSON. NaN and the infinities, which JSON lacks, become null."""
    try:
        return json.dumps(event.to_dict(), allow_nan=False)
    except ValueError:
        return json.dumps(json.loads(json.dumps(event.to_dict()), parse_constant=lambda _: None))


def rewind_text(event: Rewound) -> str:
    return f"Went back to before: {' '.join(event.task[:80].split())}\n{event.detail}".rstrip()
