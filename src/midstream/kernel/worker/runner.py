"""The worker: runs the host's commands on one namespace, all on the main thread."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import builtins
import os
import signal
import sys
import threading
from contextlib import suppress
from threading import current_thread, main_thread
from types import ModuleType

from . import environment, proxies
from .cells import Cell, named, warm_up
from .channel import Channel, PendingCall
from .standby import Standby

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

    from .background import BackgroundStop
    from .lookahead import LookAhead

TABLE_ROWS = 200
STASH_ENTRIES = 20
STASH_CHARS = 32_000_000
HEADROOM_BYTES = 16_000_000


class Halted(BaseException):
    """Ends a statement for the host."""


class OpenBlock:
    """The worker's state for one block, from its opening to its close."""

    def __init__(self, id: int) -> None:
        self.id = id
        self.cell = Cell()
        self.tools: dict[str, Any] = {}
        self.classes: dict[str, type] = {}
        """The exceptions that its tools are known to raise."""
        self.ahead: LookAhead | None = None
        self.foreign: Any = None
        """What runs it, if it is not Python."""
        self.statement = ""
        """The one that is running or ran last, to which a background thread's calls belong."""
        self.halted = False
        self.older_threads = set(threading.enumerate())
        """Those that were running when it opened, which its interrupts leave alone."""


def load(modules: dict[str, str]) -> Any:
    """Import modules of `languages`, which few kernels need, and return the last."""
    package = f"{__package__}.languages"
    for name, source in modules.items():
        if (module := sys.modules.get(f"{package}.{name}")) is None:
            module = sys.modules[f"{package}.{name}"] = ModuleType(f"{package}.{name}")
            module.__package__ = package
            exec(compile(source, f"<{module.__name__}>", "exec"), vars(module))
    return module


class Runner:
    """Holds the namespace, and handles each of the host's commands in a `do_` method."""

    def __init__(self, channel: Channel, wake: int) -> None:
        self.channel, self.wake = channel, wake
        self.pid = os.getpid()
        self.descriptors = {wake, channel.reader, channel.writer}
        """The worker's own, as against those that the code opens."""
        self.standby = Standby(wake, self.descriptors)
        self.older_threads = set(threading.enumerate())
        """Those that were running when the last task ended."""
        self.stopping: BackgroundStop | None = None
        """What an interrupt of the running statement has begun to stop."""
        self.blocks: dict[int, OpenBlock] = {}
        self.toolsets: dict[int, list[dict[str, Any]]] = {}
        self.block: OpenBlock | None = None
        """The block whose tools the code sees."""
        self.in_user_code = False
        """Whether the main thread is in the model's code. Ours must not stop halfway."""
        self.stashed: dict[int, str] = {}
        self.builtins: dict[str, Any] = {**vars(builtins), "_output": self.stashed}
        self.builtins.setdefault("display", environment.display)
        self.set_up()

    def set_up(self) -> None:
        """Create the namespace, and adapt the interpreter to run unattended."""
        sys.modules["__main__"] = module = ModuleType("__main__")
        self.namespace = vars(module)
        self.namespace["__builtins__"] = self.builtins
        signal.signal(signal.SIGINT, self.on_interrupt)
        environment.prepare(self.show_image)
        environment.send_table = self.show_table

    def serve(self) -> None:
        while True:
            self.channel.wait(lambda: self.channel.commands)
            self.handle_command()

    def handle_command(self) -> None:
        command = self.channel.commands.popleft()
        request = command.pop("request", None)
        result = getattr(self, "do_" + command.pop("type"))(**command)
        if request is not None and result is not None:
            self.channel.send(type="reply", request=request, **result)
            if result.get("standby"):
                warm_up()

    def do_open(self, block: int, toolset: int, described: Any, **foreign: Any) -> None:
        """A set of tools is only `described` the first time."""
        if described:
            self.toolsets[toolset] = described["bindings"]
        if described and described["toolbox"]:
            from .toolbox import receive

            receive(described["toolbox"], self.builtins)
        bindings = self.toolsets[toolset]
        opened = self.blocks[block] = OpenBlock(block)
        opened.tools = {item["name"]: proxies.make(item, self.call, block) for item in bindings}
        for lineage in (each for item in bindings for each in item["raises"]):
            from .errors import class_for, name_of

            opened.classes[name_of(lineage[0])] = class_for(lineage)
        if foreign:
            module = load(foreign.pop("modules"))
            opened.foreign = getattr(module, foreign.pop("name"))(self, opened, **foreign)
        elif any(item["overlaps"] for item in bindings):
            from .lookahead import LookAhead

            opened.ahead = LookAhead(self.channel, block, self.namespace, opened.tools)

    def do_expect(self, block: int, statement: str, text: str) -> None:
        if ahead := self.blocks[block].ahead:
            ahead.expect(statement, text)

    def do_run(self, block: int, statement: str, text: str, line: int) -> dict[str, Any]:
        running = self.blocks[block]
        running.statement = statement
        if running.foreign:
            return dict(running.foreign.run(text, line))
        if running.ahead:
            running.ahead.begin(statement, text)
        outcome = self.attempt(running, text, lambda: running.cell.run(text, line, self.namespace))
        if running.ahead:
            running.ahead.end(failed=outcome["status"] != "done")
        return {**outcome, "settled": not running.cell.has_more_to_show()}

    def do_finish(self, block: int) -> dict[str, Any]:
        if foreign := self.blocks[block].foreign:
            return dict(foreign.finish())
        return self.attempt(self.blocks[block], "", self.blocks[block].cell.show)

    def do_close(self, block: int) -> None:
        closed = self.blocks.pop(block)
        if closed.ahead:
            closed.ahead.end(failed=True)
        if self.block is closed:
            self.enter(None)

    def do_ping(self) -> dict[str, Any]:
        return {}

    def do_stash(self, key: int, text: str) -> None:
        self.stashed[key] = text
        while len(self.stashed) > STASH_ENTRIES or (
            len(self.stashed) > 1 and sum(map(len, self.stashed.values())) > STASH_CHARS
        ):
            del self.stashed[next(iter(self.stashed))]

    def variables(self) -> dict[str, Any]:
        from .shapes import variables

        return variables(self.namespace)

    def do_variables(self) -> dict[str, Any]:
        from .shapes import shape

        return {"shapes": {name: shape(value) for name, value in self.variables().items()}}

    def do_values(self, names: list[str]) -> dict[str, Any]:
        from .plain import briefly

        found = {name: briefly(self.namespace.get(name)) for name in names}
        return {"shapes": {name: text for name, text in found.items() if text}}

    def do_preview(self, paths: list[str], task: str) -> dict[str, Any]:
        from .previews import previews

        return {"shapes": previews(paths, task)}

    def do_warm(self, modules: list[str], bytecode: str) -> dict[str, Any]:
        from .warming import warm

        return warm(modules, bytecode)

    def do_inspect(self, text: str) -> dict[str, Any]:
        from .inspection import inspect

        try:
            return inspect(text, {**self.builtins, **self.namespace})
        except Exception:  # The statement will speak for itself.
            return {"faults": [], "harmless": False}

    def do_checkpoint(self) -> dict[str, Any] | None:
        reply = self.standby.replace(self.namespace)
        if reply is None:  # This is the standby, woken. The worker that forked it gave the reply.
            self.pid = os.getpid()
            self.channel.forget()
        return reply

    def do_closed_files(self) -> dict[str, Any]:
        return {"lost": self.standby.closed_files}

    def do_flush(self, stop: bool) -> dict[str, Any]:
        from .exiting import flush

        if stop:
            self.stop_background(self.older_threads)
        notes = [self.background_note(), *flush(self.descriptors)]
        self.older_threads = set(threading.enumerate())
        return {"recovery": " ".join(filter(None, notes))}

    def do_exit(self) -> None:
        from .exiting import exit_like_cpython

        self.standby.dismiss()
        exit_like_cpython(self.namespace, self.descriptors)

    def threads(self) -> list[threading.Thread]:
        """Those that the code may have started."""
        return threading.enumerate()

    def stop_background(self, older: set[threading.Thread]) -> None:
        if threading.active_count() > 1:
            from .background import BackgroundStop

            self.stopping = self.stopping or BackgroundStop(self.threads(), older)
            self.stopping.begin()

    def background_note(self) -> str:
        stopping, self.stopping = self.stopping, None
        return stopping.finish() if stopping else ""

    def do_load_saver(self) -> None:
        """A spare has time for this, which is most of what a first save takes."""
        with suppress(Exception):  # A save will raise it again.
            from . import saving  # noqa: F401

    def do_save(self, limit: int, final: bool) -> dict[str, Any]:
        from .saving import save

        return save(self.variables(), limit, final, watched=type(self) is Runner)

    def do_put(self, values: dict[str, Any], rename: bool) -> dict[str, Any]:
        """With `rename`, a name that is taken gets a number. The reply has the new names."""
        from .shapes import shape
        from .transfer import unpack

        shapes, lost = {}, {}
        for wanted, packed in values.items():
            numbered = (f"{wanted}_{number}" for number in range(2, len(self.namespace) + 3))
            free = (name for name in (wanted, *numbered) if name not in self.namespace)
            name = next(free) if rename else wanted
            try:
                self.namespace[name] = unpack(packed)
                shapes[name] = shape(self.namespace[name])
            except Exception as error:
                lost[wanted] = f"{type(error).__name__}: {error}"
        named.update(shapes)
        return {"shapes": shapes, "lost": lost}

    def do_get(self, name: str, rows: int) -> dict[str, Any]:
        """With `rows`, only a preview of that table."""
        from . import tables, transfer

        if name not in self.namespace:
            return {"packed": [], "error": "there is no such variable"}
        try:
            value = self.namespace[name]
            if rows:
                value = tables.preview(value, rows) if tables.form_of(value) else None
            return {"packed": [transfer.pack(value)], "error": ""}
        except Exception as error:
            return {"packed": [], "error": str(error)}

    def do_load(self, data: str) -> dict[str, Any]:
        from .saving import load

        return {"lost": load(data, self.namespace, self.call)}

    def enter(self, block: OpenBlock | None) -> None:
        """Swap the tools that the code sees."""
        if block is self.block:
            return
        for name in self.block.tools if self.block else ():
            self.builtins.pop(name, None)
            if hasattr(builtins, name):
                self.builtins[name] = getattr(builtins, name)
            self.builtins.setdefault("display", environment.display)
        self.builtins.update({**block.classes, **block.tools} if block else {})
        self.block = block

    def attempt(self, block: OpenBlock, text: str, action: Callable[[], None]) -> dict[str, Any]:
        self.enter(block)
        block.halted = False
        # `signal.signal` takes a tenth of a round trip to look the old handler up in an enum.
        _signal.signal(signal.SIGINT, self.on_interrupt)
        try:
            try:
                self.in_user_code = True
                action()
            finally:
                self.in_user_code = False
        except BaseException as error:
            self.in_user_code = False
            if isinstance(error, MemoryError):
                self.die_if_full()
            outcome = {"status": "halted"} if block.halted else self.explain(error, block, text)
        else:
            outcome = {"status": "halted" if block.halted else "done"}
        if os.getpid() != self.pid:
            os._exit(0)  # A child that the code forked has run off the end of the statement.
        if "__del__" in vars(Halted):
            del Halted.__del__  # type: ignore[attr-defined]
        if self.stopping:
            outcome["recovery"] = self.background_note()
        environment.repair_streams()
        return outcome

    def explain(self, error: BaseException, block: OpenBlock, text: str) -> dict[str, Any]:
        from .shapes import involved
        from .tracebacks import describe

        told = describe(error, block.cell.filename)
        if isinstance(error, (TypeError, AttributeError, ImportError)):
            from .hints import hint

            told = f"{told}\n{hint(error)}".rstrip()
        return {
            "status": "failed",
            "error": told,
            "shapes": involved(error, text, self.namespace, block.tools),
        }

    def on_interrupt(self, *_: object) -> None:
        if self.in_user_code:
            if self.block and self.block.halted:
                raise Halted
            self.interrupt(self.block)

    def interrupt(self, block: OpenBlock | None) -> NoReturn:
        # This comes first, as leaving `with pool:` waits for every job that is queued.
        if block and current_thread() is main_thread():
            self.stop_background(block.older_threads)
        raise KeyboardInterrupt

    def shielded(self, action: Callable[[], Any]) -> Any:
        """Talk to the host from the model's code. The host ends any wait that it interrupts."""
        if os.getpid() != self.pid:
            raise RuntimeError("Tools cannot be called from a child process. Use threads.")
        if current_thread() is not main_thread():
            return action()
        in_user_code, self.in_user_code = self.in_user_code, False
        try:
            return action()
        finally:
            self.in_user_code = in_user_code

    def show_image(self, data: str, path: str | None) -> None:
        self.shielded(lambda: self.channel.send(type="image", data=data, path=path))

    def show_table(self, value: object, printed: str) -> None:
        from .tables import form_of, preview

        with suppress(Exception):  # It has been printed, and this is only for a richer display.
            if form_of(value):
                table = preview(value, TABLE_ROWS) | {"printed": printed[:50_000]}
                self.shielded(lambda: self.channel.send(type="table", **table))

    def call(self, name: str, arguments: dict[str, Any], home: int | None) -> Any:
        """Call a tool for its proxy, which was made for the block `home`."""
        main = current_thread() is main_thread()
        block = self.block if main or home is None else self.blocks.get(home, self.block)
        if block is None or not (self.in_user_code or not main):
            raise RuntimeError(f"{name}() can only be called while a block is running.")
        if block.halted:
            raise Halted
        figures = sys.modules.get(f"{__package__}.figures")
        if name == "final_answer" and main and figures and "matplotlib.pyplot" in sys.modules:
            figures.show()  # The block will have no end at which to show them.
        answer = self.shielded(lambda: self.ask(block, name, arguments, main))
        if "value" in answer:
            return answer["value"]
        if "exact" in answer:
            from .transfer import unpack

            return unpack(answer["exact"])
        if "kinds" in answer:
            from .errors import exception

            raise exception(answer["kinds"], answer["message"], answer.get("details", {}))
        if answer["stop"] == "interrupt":
            self.interrupt(block)
        block.halted = True
        # Code that swallows the exception drops it, and is interrupted there and then.
        Halted.__del__ = _thread.interrupt_main  # type: ignore[attr-defined]
        raise Halted

    def ask(
        self, block: OpenBlock, name: str, arguments: dict[str, Any], main: bool
    ) -> dict[str, Any]:
        def start() -> PendingCall:
            return self.channel.start(
                block=block.id,
                statement=block.statement,
                name=name,
                arguments=arguments,
                early=False,
                reentrant=main,
            )

        if not main:
            call = start()
            self.channel.wait(lambda: call.answer)
            return call.answer
        call = block.ahead.take(name, arguments, start) if block.ahead else start()
        try:
            self.serve_until(call, block)
        finally:
            self.enter(self.blocks.get(block.id))
            if not call.answer:
                self.channel.cancel(call)
        return call.answer

    def serve_until(self, call: PendingCall, block: OpenBlock) -> None:
        """While a call waits, run the blocks of a role, and start later calls early."""
        channel = self.channel
        while True:
            channel.poll()
            while channel.commands:
                self.handle_command()
            answers = channel.answers
            if block.ahead and (not call.answer or "value" in call.answer):
                block.ahead.advance()
            if call.answer and not channel.commands:
                return
            channel.wait(lambda: channel.commands or call.answer or channel.answers != answers)  # noqa: B023

    def die_if_full(self) -> None:
        """A worker with no memory left is of no use, and its standby has some."""
        try:
            bytes(HEADROOM_BYTES)
        except MemoryError:
            os.write(2, b"MemoryError: the sandbox's memory limit was reached.\n")
            os.kill(os.getpid(), signal.SIGKILL)
