"""The agent: a model, its tools and its bounds. It holds no state, so it can be used many times."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from copy import copy
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

from midstream.environment import Environment
from midstream.errors import MidstreamError
from midstream.events import Event, Notice
from midstream.histories import read_history
from midstream.kernel.jupyter import is_jupyter
from midstream.kernel.sandbox import Sandbox
from midstream.limits import Limits
from midstream.messages import Image, Message
from midstream.models.default import default_model
from midstream.models.loading import load_model
from midstream.models.protocol import Model
from midstream.notebook import NotebookView, in_a_notebook
from midstream.runtime.aids.state import chosen_aids
from midstream.runtime.approvals import Approvals
from midstream.runtime.bus import OnEvent
from midstream.runtime.conversation import Conversation
from midstream.runtime.opening import OpenOptions
from midstream.runtime.result import Output, Result, TaskFailed
from midstream.runtime.settings import (
    TEMPORARY,
    AgentSettings,
    AroundCall,
    Check,
    Instructions,
    Temporary,
    walk_agents,
)
from midstream.search.docs import source
from midstream.search.embeddings import USUAL_MODEL
from midstream.search.reranker import USUAL_RERANKER
from midstream.store.log import Log, Summary
from midstream.tools.approval import LATER, Approve
from midstream.tools.mcp_server import McpServer
from midstream.tools.tool import Tool
from midstream.util.threads import wait_for

if TYPE_CHECKING:
    from typing_extensions import TypeForm

History = Iterable[Message | Mapping[str, Any]]

logger = logging.getLogger("midstream")


class Agent(AgentSettings, Generic[Output]):
    """An agent that acts by writing code. In another agent's `tools`, it is a role.

    Args:
        model: A name such as `"ollama:smollm3"`, or a model object. By default a role uses its
            caller's; otherwise `MIDSTREAM_MODEL`, and failing that a small local model.
        name: What code calls it, as a role.
        description: What its caller is told it is for.
        instructions: Added to the system prompt. A function of a `Context` is called per task.
        tools: Tools, roles and MCP servers. A plain function is taken as a tool with effects.
        toolbox: A folder of Python functions that call the tools, and run in the sandbox.
        skills: A folder of skills, each a folder with a `SKILL.md`. A task gets those that suit it.
        docs: Installed packages and folders of docs. A task gets the entries that suit it.
        embeddings: A sentence-transformers model, to search docs, tools and skills by meaning.
        env: A world to act in, or a function that makes one for each conversation.
        protocol: `"fence"` or `"native"`. By default, the one that suits the model.
        output: A type that the answer is validated as.
        workspace: The folder that code may change. By default, the current one. `TEMPORARY`
            gives each conversation an empty one.
        sandbox: What else code may reach.
        limits: Bounds on each task.
        kernel: `"shared"` gives a role its caller's variables, and `"own"` a fresh kernel.
            `"jupyter:NAME"` starts a kernelspec, and `"jupyter:PATH.json"` attaches to a notebook.
        code: `False` leaves it only native tool calls.
        read_only: The sandbox cannot write the workspace, and tools with effects need approval.
            As a role with only read-only tools, its calls overlap as theirs do.
        ask: Patterns of the tool names that need approval, beside those with `approve=True`.
        approve: Answers each request for approval. Without it, the answer is no. With `LATER`,
            the task ends as `waiting`, and a later `run` gives the answer.
        check: Given each answer, it returns `None`, or else the reason to try again.
        around_call: `async (call, proceed)`. It wraps every tool call, and returns its value.
        log: `False` stores nothing, so there is no resume and no undo.
        store: Where the log is kept: a folder, or a PostgreSQL URL. By default, `MIDSTREAM_STORE`.
        aids: What the runtime does to help the model: all, none, or those named in docs/aids.md.
        learn: Repeated work becomes functions for later tasks. `True`, or a folder to keep them in.
        reranker: A cross-encoder. A task then gets only the docs that it finds relevant.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        name: str = "agent",
        description: str = "",
        instructions: Instructions = "",
        tools: "Iterable[Tool | Agent[Any] | McpServer | Callable[..., Any] | Any]" = (),
        toolbox: str | os.PathLike[str] | None = None,
        skills: str | os.PathLike[str] | None = None,
        docs: Iterable[str | os.PathLike[str]] = (),
        embeddings: str | os.PathLike[str] | None = None,
        env: Environment | Callable[[], Environment] | None = None,
        protocol: Literal["fence", "native"] | None = None,
        output: "type[Output] | TypeForm[Output] | None" = None,
        workspace: str | os.PathLike[str] | Temporary | None = None,
        sandbox: Sandbox | None = None,
        limits: Limits | None = None,
        kernel: str = "shared",
        code: bool = True,
        ask: Iterable[str] = (),
        approve: Approve | None = None,
        log: bool = True,
        read_only: bool = False,
        check: Check | None = None,
        around_call: AroundCall | None = None,
        store: str | os.PathLike[str] | None = None,
        aids: bool | Iterable[str] = True,
        learn: bool | str | os.PathLike[str] = False,
        reranker: str | os.PathLike[str] | None = None,
    ) -> None:
        if protocol not in (None, "fence", "native"):
            raise MidstreamError(f"The protocol is 'fence' or 'native', not {protocol!r}.")
        if kernel not in ("shared", "own") and not is_jupyter(str(kernel)):
            raise MidstreamError(
                "The kernel is 'shared' or 'own', or else 'jupyter:NAME' or 'jupyter:PATH.json',"
                f" not {kernel!r}."
            )
        if not (model is None or isinstance(model, str | Model)):
            raise MidstreamError(f"A model is a name or has a stream() method; {model!r} is not.")
        if not (env is None or isinstance(env, Environment) or callable(env)):
            raise MidstreamError(
                f"env takes an Environment, not {env!r}. To name one, use midstream.envs.load_env."
            )
        if not isinstance(embeddings, str | os.PathLike | None):
            raise MidstreamError(f"embeddings takes a model's name, such as {USUAL_MODEL!r}.")
        if not isinstance(reranker, str | os.PathLike | None):
            raise MidstreamError(f"reranker takes a model's name, such as {USUAL_RERANKER!r}.")
        if not isinstance(learn, bool | str | os.PathLike):
            raise MidstreamError(f"learn takes True, False or a folder, not {learn!r}.")
        if (toolbox is not None or learn) and not code:
            raise MidstreamError("A toolbox runs as code, so an agent without code cannot use one.")
        for keyword, hook in {"check": check, "around_call": around_call}.items():
            if not (hook is None or callable(hook)):
                raise MidstreamError(f"{keyword} takes a function, not {hook!r}.")
        self.model = load_model(model) if isinstance(model, str) else model
        self.name, self.description, self.instructions = name, description, instructions
        self.tools = [each if isinstance(each, _KINDS) else Tool(each) for each in tools]
        """A list, so that a role can be given itself, or its caller, afterwards."""
        self.protocol, self.output, self.kernel, self.code = protocol, output, kernel, code
        self.temporary, self.workspace = workspace is TEMPORARY, None
        if not (workspace is None or workspace is TEMPORARY):
            self.workspace = Path(workspace).expanduser().resolve()
        self.toolbox = None if toolbox is None else Path(toolbox).expanduser().absolute()
        self.skills = None if skills is None else Path(skills).expanduser().absolute()
        self.docs = tuple(map(source, [docs] if isinstance(docs, str | os.PathLike) else docs))
        self.embeddings = None if embeddings is None else os.fspath(embeddings)
        self.reranker = None if reranker is None else os.fspath(reranker)
        self.learn = learn is True or (bool(learn) and Path(str(learn)).expanduser().absolute())
        if self.learn == self.toolbox:
            raise MidstreamError("Give learn a folder of its own, and not the toolbox.")
        self.env = env
        self.sandbox, self.limits = sandbox, limits or Limits()
        self.ask = (ask,) if isinstance(ask, str) else tuple(ask)
        self.approve, self.log, self.read_only = approve, log, read_only
        self.check, self.around_call, self.aids = check, around_call, chosen_aids(aids)
        self.store = None if store is None else os.fspath(store)

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed. They are checked as those of a new agent are."""
        settings = {each.name: getattr(self, each.name) for each in fields(AgentSettings)}
        if settings.pop("temporary"):
            settings["workspace"] = TEMPORARY
        twin = copy(self)
        Agent.__init__(twin, **settings | changes)
        return twin

    def run(
        self,
        task: str = "",
        *,
        images: Sequence[Image] = (),
        resume: str | bool = False,
        on_event: OnEvent | None = None,
        seed: int | None = None,
        deps: Any = None,
        history: History = (),
        id: str | None = None,
        approvals: Approvals | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> Result[Output]:
        """Do one task, and wait for it. This works inside a notebook too."""
        return wait_for(
            self.arun(
                task,
                images=images,
                resume=resume,
                on_event=on_event,
                seed=seed,
                deps=deps,
                history=history,
                id=id,
                approvals=approvals,
                variables=variables,
            )
        )

    async def arun(
        self,
        task: str = "",
        *,
        images: Sequence[Image] = (),
        resume: str | bool = False,
        on_event: OnEvent | None = None,
        seed: int | None = None,
        deps: Any = None,
        history: History = (),
        id: str | None = None,
        approvals: Approvals | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> Result[Output]:
        """Do one task. A limit is a result; a fault, such as a missing key, raises `TaskFailed`.

        `approvals` answers the `pending` calls of the conversation that `resume` names.
        `variables` are set in the kernel first. The other keywords are those of `conversation`.
        """
        if approvals and not resume:
            raise MidstreamError("approvals= needs resume=, with the conversation that waits.")
        if not self.log and any(each.approve is LATER for each in walk_agents(self)):
            raise MidstreamError("approve=LATER needs the log, as a later run resumes from it.")
        options = OpenOptions(
            model=self.model or default_model(),
            approve=self.approve,
            resume=resume,
            id=id,
            history=read_history(history),
            deps=deps,
            seed=seed,
            waits_for_kernel=False,
            waits_for_writer=bool(approvals),
        )
        chat = Conversation[Output](self, options, on_event)
        chat._bus.reader = None  # Nobody reads the events, so none are kept.
        if not on_event:
            chat._bus.observers.append(NotebookView() if in_a_notebook() else _log_warning)
        async with (
            chat,
            aclosing(chat.send(task, images, approvals=approvals, variables=variables)) as events,
        ):
            try:
                async for _ in events:
                    pass
            except MidstreamError:
                if not chat.result:
                    raise
        assert chat.result
        if chat.result.status == "failed":
            raise TaskFailed(chat.result) from chat._cause
        return chat.result

    def conversation(
        self,
        *,
        resume: str | bool = False,
        approve: Approve | None = None,
        on_event: OnEvent | None = None,
        seed: int | None = None,
        deps: Any = None,
        history: History = (),
        id: str | None = None,
    ) -> Conversation[Output]:
        """Tasks in turn on one kernel, for `async with`.

        Args:
            resume: A conversation's id, or `True` for the latest in this workspace.
            approve: Takes the place of the agent's own.
            on_event: Called with each event, also while the conversation opens. It may be async.
            seed: The environment's.
            deps: Given to tools, hooks and instructions as `Context.deps`, and to nothing else.
            history: Earlier messages to start from: `result.history`, or dicts of ours or OpenAI's.
            id: The id for a new conversation. By default, a random one.
        """
        options = OpenOptions(
            model=self.model or default_model(),
            approve=approve or self.approve,
            resume=resume,
            id=id,
            history=read_history(history),
            deps=deps,
            seed=seed,
        )
        return Conversation(self, options, on_event)

    def list_conversations(self, search: str | None = None, limit: int = 100) -> list[Summary]:
        """The conversations in this agent's store, latest first. `search` looks in messages."""
        return Log(self.store).conversations(search, limit)

    def delete_conversation(self, id: str) -> None:
        """Delete a conversation's events and saved variables. Its workspace is left alone."""
        Log(self.store).delete(id)

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"


def _log_warning(event: Event) -> None:
    if isinstance(event, Notice) and event.level == "warning":
        logger.warning("%s", event.text)


_KINDS = (Tool, AgentSettings, McpServer)
