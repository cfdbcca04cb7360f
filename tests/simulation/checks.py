"""What must hold after any schedule. Each check yields a sentence for each breach."""

import re
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from midstream import events as e
from midstream.messages import Call, CallResult
from tests.simulation.model import number_of
from tests.simulation.schedule import Schedule

_SYNC_TOOLS = ("pay", "wire", "jam")
_EFFECTS = (*_SYNC_TOOLS, "post")
_CALL = re.compile(r"\b(pay|post|look|wire|jam)\((?:number=)?(\d+)\)")


@dataclass
class Run:
    """A finished schedule: the host's own trace, the log's events, and the workspace's files."""

    schedule: Schedule
    trace: list[dict]
    events: list[e.Event]
    files: dict[str, str]

    def records(self, what):
        return [record for record in self.trace if record["what"] == what]

    def numbers(self, what):
        return [record["number"] for record in self.records(what)]

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @cached_property
    def statements(self):
        """The action and the status of each statement that started, in order."""
        actions = {
            each.id: self.schedule.by_source.get(each.source.strip())
            for each in self.of(e.StatementQueued)
        }
        statuses = {each.id: each.status for each in self.of(e.StatementEnded)}
        started = [each.id for each in self.of(e.StatementStarted)]
        return [(actions[id], statuses.get(id)) for id in started if actions[id]]

    @cached_property
    def faults(self):
        crashes = ["crash" for action, _ in self.statements if action.kind == "crash"]
        return [record["kind"] for record in self.records("fault")] + crashes

    @property
    def lost_a_process(self):
        return bool({"crash", "kill", "kill kernel"} & set(self.faults))


def problems(run):
    noted = [record["text"] for record in run.records("problem")]
    return noted + [problem for check in CHECKS for problem in check(run)]


def nothing_happens_twice(run):
    lines = [line for text in run.files.values() for line in text.split()]
    for what, numbers in [
        ("A tool ran twice", run.numbers("began")),
        ("A statement started twice", [action.number for action, _ in run.statements]),
        ("A line was written twice", lines),
    ]:
        if repeated := [number for number, times in Counter(numbers).items() if times > 1]:
            yield f"{what}: {repeated}"


def events_agree_with_the_ledger(run):
    began, finished = run.numbers("began"), run.numbers("took effect")
    started = {each.id: each for each in run.of(e.CallStarted) if each.tool in _EFFECTS}
    for number in set(began) - {number_of(call) for call in started.values()}:
        yield f"A tool ran with no CallStarted in the log: {number}"
    for end in run.of(e.CallEnded):
        if not (call := started.get(end.id)) or end.status == "cancelled":
            continue
        if number_of(call) not in finished:
            yield f"A call is reported as made, and was not: {number_of(call)} ({end.status})"
        elif end.status != ("failed" if call.tool == "jam" else "done"):
            yield f"A call has the wrong status: {number_of(call)} ({end.status}: {end.result})"
    for record in run.records("began"):
        if record["tool"] == "wire" and record["number"] not in run.numbers("approved"):
            yield f"A tool ran without approval: {record['number']}"


def nothing_takes_effect_after_its_end(run):
    numbers, ended, is_open = {}, set(), False
    for record in run.trace:
        match record:
            case {"event": {"type": "call_started", "id": id, "arguments": {"number": number}}}:
                numbers[id] = number
            case {"event": {"type": "call_ended", "id": id}}:
                ended.add(numbers.get(id))
            case {"what": "opening" | "closed"}:
                is_open = record["what"] == "opening"
            case {"what": "took effect", "number": number} if number in ended:
                yield f"A tool took effect after its CallEnded: {number}"
            case {"what": "took effect", "number": number} if not is_open:
                yield f"A tool took effect after the conversation closed: {number}"


def nothing_starts_after_a_stop(run):
    announced, stopped, is_running = set(), False, False
    for record in run.trace:
        match record:
            case {"event": {"type": "task_started" | "task_ended" as kind, "roles": []}}:
                stopped &= not is_running  # A listener that raised does not hear its task end.
                is_running = kind == "task_started"
        match record:
            case {"what": "fault", "point": "task_ended"} | {"kind": "raise"} if not is_running:
                pass  # No task is running, though the next may be waiting its turn.
            case {"what": "fault", "kind": "cut" | "raise"}:
                stopped = True
            case {"what": "sent"} | {"event": {"type": "task_ended", "roles": []}}:
                stopped = False
            case {"event": {"type": "call_started", "arguments": {"number": number}}}:
                announced |= set() if stopped else {number}
            case {"what": "began", "number": number} if stopped and number not in announced:
                yield f"A tool started after the task was stopped: {number}"


def feedback_agrees_with_the_ledger(run):
    told = [each for each in run.of(e.MessageAdded) if each.message.role == "user"]
    made = {*run.numbers("began"), *run.numbers("looked")}
    for event in told:
        for line in re.findall("^Tools called:.*", event.message.text, re.MULTILINE):
            for name, number in _CALL.findall(line):
                if int(number) not in made:
                    yield f"Feedback lists a call that was not made: {name}({number})"
    # A role's history ends with its task, so only the agent itself must hear of every call.
    text = "\n".join(event.message.text for event in told if not event.roles)
    named = {int(number) for _, number in _CALL.findall(text)}
    done = {each.id for each in run.of(e.CallEnded) if each.status != "cancelled"}
    done -= {each.id for each in run.events if each.type == "call_detached"}
    for call in run.of(e.CallStarted):
        if call.roles or not call.statement or call.tool not in _EFFECTS:
            continue
        heard = number_of(call) in named or (call.id not in done and call.tool in text)
        if number_of(call) in made and not heard:
            yield f"The model was never told of a call: {call.tool}({number_of(call)})"


def files_are_as_plain_python_leaves_them(run):
    certain = {action.number for action, status in run.statements if status == "done"}
    if run.lost_a_process:  # Plain Python would lose its buffers too.
        certain -= {action.number for action, _ in run.statements if action.kind == "write"}
    unsure = {str(action.number) for action, _ in run.statements if action.number not in certain}
    with TemporaryDirectory() as folder, chdir(folder):
        namespace = {}
        for action, _ in run.statements:
            writes = action.kind in ("append", "write") and action.number in certain
            if writes or action.kind == "open":
                exec(action.source, namespace)
        for name, value in namespace.items():
            if name.startswith("file"):
                value.close()
        expected = read_files(Path(folder))
    for name in sorted({*expected, *run.files}):
        got = [line for line in run.files.get(name, "").split() if line not in unsure]
        if got != (wanted := expected.get(name, "").split()):
            yield f"A file differs from plain Python's: {name} has {got}, not {wanted}"


def variables_are_kept(run):
    if run.lost_a_process or not run.records("finished"):
        return
    kept, own = run.records("finished")[-1]["variables"], run.schedule.script.actions
    for action, status in run.statements:
        is_assigned = action.kind == "assign" and status == "done" and action in own
        if is_assigned and f"value{action.number}" not in kept:
            yield f"A variable was lost: value{action.number}"


def sound_statements_do_not_fail(run):
    may_fail = {"error", "jam", "role"} | ({"write", "close"} if run.faults else set())
    for action, status in run.statements:
        if status == "failed" and action.kind not in may_fail and not run.lost_a_process:
            yield f"A sound statement failed: {action.source!r}"


def every_task_ends_once(run):
    marks = [each.type for each in run.of(e.TaskStarted | e.TaskEnded) if not each.roles]
    if marks != ["task_started", "task_ended"] * (len(marks) // 2):
        yield f"Tasks do not each start and end once: {marks}"
    if not run.records("finished"):
        yield f"The task was never answered: {[each.detail for each in run.of(e.TaskEnded)]}"
    has_started = False
    for record in run.trace:
        match record:
            case {"what": "opening"}:
                has_started = False
            case {"event": {"type": "task_started"}}:
                has_started = True
            case {"what": "closed", "has_result": False} if has_started:
                yield "A conversation closed with no result for its task."
    if "kill" not in run.faults and "It was killed." in (x.detail for x in run.of(e.TaskEnded)):
        yield "A task is logged as killed, and was not."


def all_that_starts_ends(run):
    for began, ended, key in [
        (e.StatementQueued, e.StatementEnded, "id"),
        (e.CallStarted, e.CallEnded, "id"),
        (e.ApprovalRequested, e.ApprovalAnswered, "id"),
        (e.StepStarted, e.StepEnded, "roles"),
        (e.TaskStarted, e.TaskEnded, "roles"),
    ]:
        starts, ends = (Counter(getattr(x, key) for x in run.of(kind)) for kind in (began, ended))
        if ends - starts or (starts - ends and "kill" not in run.faults):
            yield f"Events do not pair up: {starts.total()} {began.type}, {ends.total()} ends"


def history_is_valid(run):
    history = [each.message for each in run.of(e.MessageAdded) if not each.roles]
    for message, following in pairwise(history):
        calls = [part.id for part in message.parts if isinstance(part, Call)]
        results = [part.call_id for part in following.parts if isinstance(part, CallResult)]
        if calls != results:
            yield f"Calls and their results do not match in the history: {calls}, {results}"


def the_log_holds_what_was_seen(run):
    logged = {(each.type, each.time) for each in run.events}
    seen = [record["event"] for record in run.records("event")]
    lost = [each["type"] for each in seen if (each["type"], each["time"]) not in logged]
    if lost and "kill" not in run.faults:
        yield f"Events are missing from the log: {lost}"


def read_files(folder):
    return {path.name: path.read_text() for path in folder.glob("*.txt")}


CHECKS = [
    nothing_happens_twice,
    events_agree_with_the_ledger,
    nothing_takes_effect_after_its_end,
    nothing_starts_after_a_stop,
    feedback_agrees_with_the_ledger,
    files_are_as_plain_python_leaves_them,
    variables_are_kept,
    sound_statements_do_not_fail,
    every_task_ends_once,
    all_that_starts_ends,
    history_is_valid,
    the_log_holds_what_was_seen,
]
