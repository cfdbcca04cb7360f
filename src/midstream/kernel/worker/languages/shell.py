"""The shell. It reports its state after each statement, so a new one can carry on if it ends."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
from typing import TYPE_CHECKING, Any

from ..supervisor import descendants, send_signal
from .child import Child, Interrupts, failed

if TYPE_CHECKING:
    from ..runner import OpenBlock, Runner

# The loop is one line, so the shell's messages count lines as the model's code does.
LOOP = r"""
    exec {commands}<&0 {reports}>&1 </dev/null >&2;
    _ms_nl=$(printf '\nx'); _ms_nl=${{_ms_nl%x}};
    _ms_return() {{ return "$1"; }};
    _ms_piped() {{ local IFS=' '; _ms_pipe=${{*:2}}; return "$1"; }};
    _ms_report() {{
        set -- "$1 ${{_ms_pipe-}}" "${{_ms_nl-}}"; unset _ms_code _ms_pipe _ms_nl;
        command printf '\0<%s\0' "$1"; {state}; command printf 'umask '; command umask;
        command printf '\0>'; _ms_nl=$2; set +xv;
    }};
    trap '{{ _ms_report "exit"; }} 2>/dev/null >&{reports}' EXIT;
    trap 'exit 130' INT;
    while {{ _ms_report $?; }} 2>/dev/null >&{reports}; IFS= command read -r _ms_code <&{commands};
    do eval "$_ms_code"; done
"""
BASH = {
    "commands": 250,
    "reports": 251,
    "state": "builtin shopt -p; builtin declare -f; builtin declare -p; builtin alias -p;"
    " builtin export -p; builtin set +o",  # Bash 3.2 leaves exports out of `declare -p`.
}
SH = {"commands": 7, "reports": 8, "state": "set; export -p; set +o"}
REPORT = re.compile(rb"\0<([^\0]+)\0([^\0]*)\0>")
"""The statuses and the state. One that an interrupt cuts short does not match."""
SHELLS_OWN = re.compile(
    rb"^(declare -\S+ )?(BASH(?!_ENV|_XTRACEFD)\w*|_|COMP_WORDBREAKS|DIRSTACK|EPOCH\w+"
    rb"|FUNCNAME|GROUPS|HISTCMD|LINENO|PIPESTATUS|PPID|S?RANDOM|SHELLOPTS)(=.*)?$",
    re.MULTILINE,
)
"""Variables that stop working if they are assigned."""
FINDS_NOTHING = r"(?:[ez]?grep|rg|diff|cmp|test|\[\[?|pgrep|which|git (?:diff|grep))(?:\s|$)"
"""For these, status 1 is an answer and no failure."""
LAST_COMMAND = re.compile(rb'^(?:declare -- )?_ms_last=\$?["\']?(?:\w+=\S* )*(.*)', re.MULTILINE)
NOTE_COMMANDS = "trap '[[ $BASH_COMMAND == *_ms_* ]] || _ms_last=$BASH_COMMAND' DEBUG; "
RESUME = b'\n_ms_old=${OLDPWD-}; command cd -- "$PWD" || :; OLDPWD=$_ms_old'


class Shell:
    def __init__(self) -> None:
        self.child: Child | None = None
        self.bash = bool(shutil.which("bash"))
        self.state = b""
        """Code that gives a new shell the last one's folder, variables, functions and options."""
        self.statuses = ["0"]
        """The last statement's, and then those of its pipeline's commands."""
        self.setup = ""
        """What runs before the next statement."""
        self.background: set[int] = set()
        """The jobs that were running before this statement."""

    def begin_block(self) -> None:
        """Strict mode is meant for one script, so it ends with its block."""
        if re.search(rb"^set -o (errexit|nounset|pipefail)$", self.state, re.MULTILINE):
            self.setup += "set +eu; " + "set +o pipefail; " * self.bash

    def found_nothing(self) -> bool:
        """Whether the last statement's status 1 came from a search, a comparison or a test."""
        last = LAST_COMMAND.search(self.state)
        return bool(last and re.match(FINDS_NOTHING.encode(), last[1]))

    def run(self, text: str, line: int, interrupts: Interrupts) -> tuple[int | None, str]:
        """Returns the statement's status and, if the shell ended, what became of its state."""
        child = self.child if self.child and not self.child.ended else self.start(interrupts)
        if interrupts.at:
            return 130, ""
        self.background = descendants(child.process.pid)
        label = self.ask(child, self.command(text, line), interrupts)
        if label.isdigit():
            return int(label), ""
        self.statuses = [str(child.process.returncode % 256)]
        kept = "folder, variables and functions" if self.bash else "folder and variables"
        when = "" if label else " as they were before this statement"
        lost = "traps, open files and list of jobs" if self.bash else "functions, traps or jobs"
        stopped = " Its background jobs were killed too." if interrupts.overdue else ""
        if any(send_signal(pid, 0) for pid in self.background):
            stopped = " Its background jobs still run."
        return None, f"A new shell has its {kept}{when}, but not its {lost}.{stopped}"

    def start(self, interrupts: Interrupts) -> Child:
        if self.child:
            if self.child.parent != os.getpid():
                self.child.signal(signal.SIGHUP)
            self.child.close()
        name = "bash" if self.bash else "sh"
        loop = " ".join(LOOP.format(**BASH if self.bash else SH).split())
        (theirs, writer), (reader, ours) = os.pipe(), os.pipe()
        try:
            self.child = child = Child(
                [name, "-c", loop],
                reader,
                writer,
                executable=shutil.which(name),
                stdin=theirs,
                stdout=ours,
                env={} if self.state else None,
            )
        finally:
            os.close(theirs)
            os.close(ours)
        state, statuses = self.state, self.statuses
        self.ask(child, b"", interrupts)
        if state:
            code = SHELLS_OWN.sub(b"", state)
            # Options come last, so that `set -e` does not stop at a read-only variable.
            self.ask(child, self.evaluation(code + RESUME) + b" 2>/dev/null\n", interrupts)
        self.state, self.statuses = state, statuses
        return child

    def command(self, text: str, line: int) -> bytes:
        """One line, on which `$?` and `PIPESTATUS` are put back and the statement is run."""
        last = text.rstrip().rpartition("\n")[2]
        if self.bash and "|" in last and last[-1] not in "\\|&" and "<<" not in text:
            text += '\n{ _ms_piped $? "${PIPESTATUS[@]}" && :; } 2>/dev/null'
        trace = "set -x; " if re.search(rb"^set -o xtrace$", self.state, re.MULTILINE) else ""
        watched = self.bash and not trace and re.search(rf"(?:^|[\s(]){FINDS_NOTHING}", text)
        setup, self.setup = self.setup, "trap - DEBUG; unset _ms_last; " if watched else ""
        trace += NOTE_COMMANDS if watched else ""
        code = (trace + "\n" * (line - 1) + text).replace("\0", "").encode(errors="replace")
        own, *pipe = self.statuses
        before = " | ".join(f"_ms_return {status}" for status in pipe or [own])
        before += " || :; " if own == "0" else " && :; "  # So that `set -e` ignores it.
        return f"unset _ms_code; {setup}{before}".encode() + self.evaluation(code) + b"\n"

    def evaluation(self, code: bytes) -> bytes:
        quoted = code.replace(b"'", b"'\\''").replace(b"\n", b"'\"$_ms_nl\"'")
        # Without `command`, a syntax error ends sh. With it, bash ignores `set -e`.
        return (b"eval '%s'" if self.bash else b"command eval '%s'") % quoted

    def ask(self, child: Child, command: bytes, interrupts: Interrupts) -> str:
        """Returns the status, `exit` if the shell ended, or nothing if it did so with no report."""
        child.unsent += command
        label, signalled = "", False
        while True:
            ended = child.ended
            child.exchange()
            if (ended or child.received.endswith(b"\0>")) and (
                found := REPORT.findall(child.received)
            ):
                head, self.state = found[-1]
                self.statuses = head.decode(errors="replace").split()
                label = self.statuses[0]
                child.received.clear()
            # A shell that was signalled is about to end, whatever it has just reported.
            if label.isdigit() and not signalled:
                return label
            if ended:
                return label and "exit"
            if interrupts.overdue:
                self.signal_foreground(child, signal.SIGKILL)
                child.process.wait()
            elif interrupts.at and command and not signalled:
                self.signal_foreground(child, signal.SIGINT)
                signalled = True

    def signal_foreground(self, child: Child, number: int) -> None:
        """A shell without a terminal keeps all of its jobs in one process group."""
        spared = self.background.union(*map(descendants, self.background))
        if not spared:
            child.signal(number)
        for pid in (child.process.pid, *descendants(child.process.pid) - spared) if spared else ():
            send_signal(pid, number)


SHELL = Shell()


class ShellBlock:
    """One shell block."""

    def __init__(self, runner: Runner, block: OpenBlock) -> None:
        self.runner = runner
        self.exited = False
        SHELL.begin_block()

    def run(self, text: str, line: int) -> dict[str, Any]:
        if self.exited:
            return failed(f"Line {line} did not run, as the shell had exited before it.")
        with Interrupts(self.runner) as interrupts:
            try:
                status, recovery = SHELL.run(text, line, interrupts)
            except (OSError, subprocess.SubprocessError) as error:
                return failed(f"No shell starts in the sandbox ({error}). Install bash.")
        if interrupts.at:
            return failed("", recovery)
        if status == 1 and SHELL.found_nothing():
            os.write(1, f"[line {line} ended with exit status 1]\n".encode())
        elif status:
            return failed(f"The command on line {line} ended with exit status {status}.")
        assert SHELL.child
        self.exited = status is None
        if self.exited and SHELL.child.process.returncode:
            return failed(f"The shell {SHELL.child.ending}.", recovery)
        return {"status": "done"}

    def finish(self) -> dict[str, Any]:
        return {"status": "done"}
