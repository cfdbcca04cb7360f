"""Answers an editor's requests."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema

from midstream.apps.acp.prompts import Block, read_prompt
from midstream.apps.acp.session import Session
from midstream.apps.config import with_config
from midstream.apps.printable import printable
from midstream.apps.settings import Settings
from midstream.apps.setup import Setup, set_up
from midstream.apps.stdio import claim_stdio
from midstream.errors import MidstreamError
from midstream.events import Notice
from midstream.store.log import Log
from midstream.tools.mcp_server import McpServer

Listed = schema.McpServerStdio | schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer

_INVALID, _FAILED, _NOT_FOUND = -32602, -32603, -32002
_PAGE = 100


def serve(settings: Settings) -> None:
    async def until_the_editor_leaves() -> None:
        reader, writer = await claim_stdio("An editor starts this command: see docs/editors.md.")
        server = Server(settings)
        try:
            await acp.run_agent(cast(acp.Agent, server), writer, reader)
        finally:
            await server.close()

    asyncio.run(until_the_editor_leaves())


class Server:
    """The SDK calls these methods by name, and refuses the requests that have none."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sessions: dict[str, Session] = {}

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        settings = self._settings
        with suppress(MidstreamError):  # the first session reports it
            settings = with_config(settings)[0]
        logged = settings.log is not False
        return schema.InitializeResponse(
            protocol_version=1,
            agent_info=schema.Implementation(
                name="midstream", title="Midstream", version=version("midstream")
            ),
            agent_capabilities=schema.AgentCapabilities(
                load_session=logged,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities() if logged else None,
                    resume=schema.SessionResumeCapabilities() if logged else None,
                    close=schema.SessionCloseCapabilities(),
                ),
            ),
            auth_methods=[],
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Listed] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        session = await self._open(_folder(cwd), mcp_servers or (), resume="")
        return schema.NewSessionResponse(session_id=session.id)

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Listed] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        folder = _folder(cwd)
        with _reported_as(_NOT_FOUND):
            home = Log(self._setup.agent.store).summary(session_id).workspace
        if Path(home) != folder.resolve():
            problem = f"This conversation's files are in {home}. Open that folder to go on with it."
            raise RequestError(_INVALID, printable(problem))
        if session_id not in self._sessions:
            await self._open(folder, mcp_servers or (), resume=session_id)
        return schema.ResumeSessionResponse()

    async def load_session(self, session_id: str, **request: Any) -> schema.LoadSessionResponse:
        await self.resume_session(session_id=session_id, **request)
        with _reported_as(_FAILED):
            await self._session(session_id).replay()
        return schema.LoadSessionResponse()

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _reported_as(_FAILED):
            logged = await asyncio.to_thread(Log(self._setup.agent.store).conversations)
        here = str(_folder(cwd).resolve()) if cwd else None
        found = [each for each in logged if each.title and here in (None, each.workspace)]
        if cursor:
            ids = [each.id for each in found]
            if cursor not in ids:
                raise RequestError(_INVALID, "That cursor is unknown. List from the start.")
            found = found[ids.index(cursor) :]
        page = [
            schema.SessionInfo(
                session_id=each.id,
                cwd=cwd or each.workspace,
                title=printable(each.title),
                updated_at=datetime.fromtimestamp(each.updated, UTC).isoformat(),
            )
            for each in found[:_PAGE]
        ]
        following = found[_PAGE].id if len(found) > _PAGE else None
        return schema.ListSessionsResponse(sessions=page, next_cursor=following)

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        session = self._session(session_id)
        del self._sessions[session_id]
        await session.close()
        return schema.CloseSessionResponse()

    async def prompt(self, session_id: str, prompt: list[Block], **_: Any) -> schema.PromptResponse:
        session = self._session(session_id)
        with _reported_as(_INVALID):
            task, images = read_prompt(prompt, session.folder)
        with _reported_as(_FAILED):
            return schema.PromptResponse(stop_reason=await session.prompt(task, images))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    @cached_property
    def _setup(self) -> Setup:
        """Made for the first session, as editors show a request's error and hide a start-up's."""
        return set_up(self._settings, is_chat=True)

    async def _open(self, folder: Path, listed: Sequence[Listed], resume: str) -> Session:
        with _reported_as(_FAILED):
            setup = self._setup.for_conversation(resume, folder.resolve())
        tools, notes = list(setup.agent.tools), list(setup.notes)
        for each in listed:
            # An editor may well pass a server that --mcp names too.
            if not any(isinstance(t, McpServer) and t.name == each.name for t in tools):
                try:
                    tools.append(_mcp_server(each, folder))
                except MidstreamError as error:
                    notes.append(str(error))
        with _reported_as(_FAILED):
            session = Session(self._editor, setup.agent.replace(tools=tools), folder, resume)
            await session.open()
        for note in notes:
            session.show(Notice(note))
        self._sessions[session.id] = session
        return session

    def _session(self, id: str) -> Session:
        if id not in self._sessions:
            raise RequestError(_NOT_FOUND, f"The session {id!r} is not open. Load it first.")
        return self._sessions[id]


def _folder(cwd: str) -> Path:
    if "\0" in cwd or not Path(cwd).is_absolute():
        raise RequestError(_INVALID, f"The folder must be an absolute path, not {cwd!r}.")
    return Path(cwd)


def _mcp_server(listed: Listed, folder: Path) -> McpServer:
    if isinstance(listed, schema.McpServerStdio):
        env = {each.name: each.value for each in listed.env}
        return McpServer(listed.name, command=listed.command, args=listed.args, env=env, cwd=folder)
    if isinstance(listed, schema.HttpMcpServer):
        headers = {each.name: each.value for each in listed.headers}
        return McpServer(listed.name, url=listed.url, headers=headers)
    raise MidstreamError(f"The MCP server {listed.name!r} needs stdio or Streamable HTTP.")


@contextmanager
def _reported_as(code: int) -> Iterator[None]:
    """Editors show an error's message, which the SDK would make "Internal error"."""
    try:
        yield
    except MidstreamError as error:
        raise RequestError(code, printable(str(error))) from None
