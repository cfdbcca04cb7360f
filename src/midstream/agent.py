"""The agent: a model, its tools and its bounds. It holds no state, so it can be used many times."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any, Literal

from midstream.environment import Environment
from midstream.errors import MidstreamError
from midstream.events import Event
from midstream.kernel.jupyter import is_jupyter
from midstream.kernel.sandbox import Sandbox
from midstream.limits import Limits
from midstream.messages import Image
from midstream.models.default import default_model
from midstream.models.protocol import Model
from midstream.models.providers import load_model
from midstream.runtime.conversation import Conversation
from midstream.runtime.result import Result
from midstream.search.docs import source
from midstream.search.embeddings import USUAL_MODEL
from midstream.tools.approval import Approve
from midstream.tools.mcp_server import McpServer
from midstream.tools.threads import wait_for
from midstream.tools.tool import Tool

OnEvent = Callable[[Event], object]


class Agent:
    """An agent that acts by writing code. In another agent's `tools`, it is a role.

    Args:
        model: A name such as `"ollama:smollm3"`, or a model object. By default a role uses its
            caller's; otherwise `MIDSTREAM_MODEL`, and failing that a small local model.
        name: What code calls it, as a role.
        description: What its caller is told it is for.
        instructions: Added to the system prompt.
        tools: Tools, roles and MCP servers. A plain function is taken as a tool with effects.
        toolbox: A folder of Python functions that call the tools, and run in the sandbox.
        skills: A folder of skills, each a folder with a `SKILL.md`. A task gets those that suit it.
        docs: Installed packages and folders of docs. A task gets the entries that suit it.
        embeddings: A sentence-transformers model, to search docs and tools by meaning too.
        env: A world to act in, or a function that makes one for each conversation.
        protocol: `"fence"` or `"native"`. By default, the one that suits the model.
        output: A type that the answer is validated as.
        workspace: The folder that code may change. By default, the current one.
        sandbox: What else code may reach.
        limits: Bounds on each task.
        kernel: `"shared"` gives a role its caller's variables, and `"own"` a fresh kernel.
            `"jupyter:NAME"` starts a kernelspec, and `"jupyter:PATH.json"` attaches to a notebook.
        code: `False` leaves it only native tool calls.
        ask: Patterns of the tool names that need approval, beside those with `approve=True`.
        approve: Answers each request for approval. Without it, the answer is no.
        log: `False` stores nothing, so there is no resume and no undo.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        name: str = "agent",
        description: str = "",
        instructions: str = "",
        tools: "Iterable[Tool | Agent | McpServer | Callable[..., Any]]" = (),
        toolbox: str | os.PathLike[str] | None = None,
        skills: str | os.PathLike[str] | None = None,
        docs: Iterable[str | os.PathLike[str]] = (),
        embeddings: str | os.PathLike[str] | None = None,
        env: Environment | Callable[[], Environment] | None = None,
        protocol: Literal["fence", "native"] | None = None,
        output: Any = None,
        workspace: str | os.PathLike[str] | None = None,
        sandbox: Sandbox | None = None,
        limits: Limits | None = None,
        kernel: str = "shared",
        code: bool = True,
        ask: Iterable[str] = (),
        approve: Approve | None = None,
        log: bool = True,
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
        if toolbox is not None and not code:
            raise MidstreamError("A toolbox runs as code, so an agent without code cannot use one.")
        self.model = load_model(model) if isinstance(model, str) else model
        self.name, self.description, self.instructions = name, description, instructions
        self.tools = [each if isinstance(each, _KINDS) else Tool(each) for each in tools]
        """A list, so that a role can be given itself, or its caller, afterwards."""
        self.protocol, self.output, self.kernel, self.code = protocol, output, kernel, code
        self.workspace = None if workspace is None else Path(workspace).expanduser().resolve()
        self.toolbox = None if toolbox is None else Path(toolbox).expanduser().absolute()
        self.skills = None if skills is None else Path(skills).expanduser().absolute()
        self.docs = tuple(map(source, [docs] if isinstance(docs, str | os.PathLike) else docs))
        self.embeddings = None if embeddings is None else os.fspath(embeddings)
        self.env = env
        self.sandbox, self.limits = sandbox, limits or Limits()
        self.ask = (ask,) if isinstance(ask, str) else tuple(ask)
        self.approve, self.log = approve, log

    def run(
        self,
        task: str = "",
        *,
        images: Sequence[Image] = (),
        resume: str | bool = False,
        on_event: OnEvent | None = None,
        seed: int | None = None,
    ) -> Result:
        """Do one task, and wait for it. This works inside a notebook too."""
        return wait_for(self.arun(task, images=images, resume=resume, on_event=on_event, seed=seed))

    async def arun(
        self,
        task: str = "",
        *,
        images: Sequence[Image] = (),
        resume: str | bool = False,
        on_event: OnEvent | None = None,
        seed: int | None = None,
    ) -> Result:
        """Do one task. A limit is a result; a fault, such as a missing key, is raised."""
        model = self.model or default_model()
        chat = Conversation(
            self, model, resume, self.approve, on_event, seed, waits_for_kernel=False
        )
        async with chat, aclosing(chat.send(task, images)) as events:
            async for _ in events:
                pass
        assert chat.result
        if chat.result.status == "failed":
            raise MidstreamError(chat.result.detail)
        return chat.result

    def conversation(
        self,
        *,
        resume: str | bool = False,
        approve: Approve | None = None,
        on_event: OnEvent | None = None,
        seed: int | None = None,
    ) -> Conversation:
        """Tasks in turn on one kernel, for `async with`.

        `resume` is a conversation's id, or `True` for the latest in this workspace. `on_event` is
        called with each event as it happens, also while the conversation opens. `seed` is the
        environment's.
        """
        model = self.model or default_model()
        return Conversation(self, model, resume, approve or self.approve, on_event, seed)

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"


_KINDS = (Tool, Agent, McpServer)
