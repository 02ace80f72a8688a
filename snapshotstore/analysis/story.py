"""One pass over a run of any shape: what the model said, what was done, and what it had to go on."""

from typing import Any, Literal

from msgspec import Struct

from snapshotstore.analysis.actions import Action, clip, failure_in
from snapshotstore.analysis.effects import call_effect, required_checks
from snapshotstore.analysis.shell import files_written_by, read_script, shell_command
from snapshotstore.config import ToolsConfig
from snapshotstore.providers.messages import (
    Message,
    ToolCall,
    content_text,
    read_message,
    read_response,
    text_actions,
    tools_to_openai,
)
from snapshotstore.providers.pairing import Pairing
from snapshotstore.providers.shapes import parsed
from snapshotstore.records.snapshot import Snapshot
from snapshotstore.records.steps import DecisionStep, MemoryStep, ModelStep, Step, ToolStep

SourceKind = Literal["user", "input", "result", "memory", "state", "instructions", "tools", "written", "model"]
_STATE_FIELDS = {"value": "result", "checkpoint": "state", "event": "data", "decision": "context"}


class Source(Struct, eq=False):
    """Something that a value may have come from. Those of kind "model" are the model's own words."""

    kind: SourceKind
    step: int
    """0 is the start of the run."""
    path: str
    value: Any
    name: str = ""
    action: Action | None = None
    message_ids: set[int] = set()
    """The messages that carried it to the model."""
    shown_at: int | None = None


class Turn(Struct, eq=False):
    step: ModelStep
    message: Message
    known: int
    """How many of the story's sources came before its response."""
    sees_all: bool
    """Whether every message so far was still in its context."""
    offered: dict[str, str]
    """The tools' descriptions, by name."""
    grew: bool
    """Whether its messages were the last call's and more."""
    length: int
    standing: list[Source]
    """What it was sent apart from its messages."""
    actions: list[Action] = []


class Story:
    def __init__(self, snapshot: Snapshot, config: ToolsConfig | None = None) -> None:
        self.snapshot, self.config = snapshot.plain, config
        self.sources: list[Source] = []
        self.actions: list[Action] = []
        self.turns: dict[int, Turn] = {}
        self.decisions: list[DecisionStep] = []
        self.memory: list[MemoryStep] = []
        self.has_attachments = False
        """Whether the model was sent images or files, which cannot be searched."""
        self.carried: dict[int, list[Source]] = {}
        """What each message holds."""
        self._by_text: dict[tuple[str, str], Source] = {}
        self._results: dict[Action, Source] = {}
        self._pairing = Pairing[Action]()
        self._asked: list[tuple[ToolCall, Action]] = []
        self._fenced: tuple[Turn, str] | None = None
        self._unshown: list[Action] = []
        self._previous: list[int] = []
        self._context: tuple[Turn | None, set[int]] = None, set()
        self._tools: Any = None
        self._tools_text = ""
        self._offered: dict[str, str] = {}
        self._script_writes: dict[str, list[str]] = {}
        self._add("input", 0, "input", self.snapshot.input)
        self._add("state", 0, "context", self.snapshot.context, "context")
        for step in self.snapshot.steps:
            self._read(step)
        if self._fenced and any(action.command and not action.recorded for action in self.actions):
            self._act_on_fence(*self._fenced)
        self.actions.sort(key=lambda action: action.step)

    def in_context(self, source: Source, turn: Turn) -> bool:
        if turn.sees_all or (not source.message_ids and source.kind != "model"):
            return source.shown_at is not None and source.shown_at <= turn.step.number
        if self._context[0] is not turn:
            self._context = turn, set(turn.step.message_ids())
        return not source.message_ids.isdisjoint(self._context[1])

    def _add(self, kind: SourceKind, step: int, path: str, value: Any, name: str = "", **more: Any) -> Source:
        source = Source(kind, step, path, value, name, **more)
        if value is not None:
            self.sources.append(source)
        return source

    def _read(self, step: Step) -> None:
        if isinstance(step, ModelStep):
            self._model(step)
        elif isinstance(step, ToolStep):
            self._tool(step)
        elif isinstance(step, MemoryStep):
            self.memory.append(step)
            if step.kind == "memory_read":
                version = "" if step.version is None else f" {clip(step.version, 40)}"
                self._add("memory", step.number, "value", step.value, clip(step.key, 60) + version)
        elif step.kind == "value" and (step.extra or {}).get("via") == "state":
            return  # a loaded conversation is read where it is sent, which shows who said what
        elif field := _STATE_FIELDS.get(step.kind):
            name = f"{step.kind} {clip(getattr(step, 'name', None) or getattr(step, 'channel', ''), 40)}"
            self._add("state", step.number, field, getattr(step, field), name)
            if isinstance(step, DecisionStep):
                self.decisions.append(step)

    def _model(self, step: ModelStep) -> None:
        number, known = step.number, len(self._previous)
        ids, grew = self._messages_of(step)
        replies = known if grew else self._start_of_replies(ids)
        unseen = set() if grew else set(ids).difference(self.carried)
        earlier = [position for position in range(replies) if ids[position] in unseen] if unseen else []
        for position in (*earlier, *range(replies, len(ids))):
            self._message(number, position, ids[position], is_reply=position >= replies)
        params = step.params if isinstance(step.params, dict) else {}
        standing = self._standing(step, params)
        kept_by_provider = bool(params.get("previous_response_id") or params.get("conversation"))
        sees_all = kept_by_provider or (grew and (not self.turns or next(reversed(self.turns.values())).sees_all))
        message = read_response(step.response)
        message.reasoning = message.reasoning or content_text(step.reasoning)
        # What a tool run by the provider found comes back inside the response.
        if message.attachments:
            self._once("result", number, "response", content_text(message.attachments)).name = "the provider's tool"
        turn = Turn(step, message, len(self.sources), sees_all, self._offered, grew, len(ids), standing)
        self.turns[number] = turn
        self._previous, self._unshown = ids, []
        # It is in a later context only if it is sent back, or the provider keeps the conversation.
        self._once("model", number, "response", _own_words(message))
        self._once("model", number, "reasoning", message.reasoning)
        self._asked = [(call, self._action(number, turn, call.name, call.arguments)) for call in message.tool_calls]
        self._pairing.ask(self._asked)
        commands = [] if message.tool_calls or self._offered else text_actions(message.text)
        self._fenced = (turn, commands[0]) if len(commands) == 1 else None

    def _messages_of(self, step: ModelStep) -> tuple[list[int], bool]:
        """Its messages' ids, and whether they begin with the last call's. If so, only the new ones are read."""
        if (added := step.appended_to(next(reversed(self.turns), 0))) is not None:
            self._previous += added
            return self._previous, True
        ids = step.message_ids()
        return ids, ids[: len(self._previous)] == self._previous

    def _standing(self, step: ModelStep, params: dict[str, Any]) -> list[Source]:
        if (tools := step.tools) is not self._tools and tools != self._tools:
            declared = [tool["function"] for tool in tools_to_openai(tools)]
            self._tools, self._offered = tools, {tool["name"]: str(tool.get("description", "")) for tool in declared}
            self._tools_text = content_text(tools)
        parts: list[tuple[SourceKind, str, str]] = [
            ("instructions", "system", content_text(step.system)),
            ("tools", "tools", self._tools_text),
            # A wrapped function's other arguments may be part of its prompt.
            ("instructions", "params", content_text(params) if step.name and params else ""),
        ]
        return [self._once(kind, step.number, path, text) for kind, path, text in parts if text]

    def _start_of_replies(self, ids: list[int]) -> int:
        """Where the messages after the model's last turn begin. Equal results share an id, so ids cannot tell."""
        position = len(ids)
        while position and read_message(self.snapshot.message(ids[position - 1])).role != "assistant":
            position -= 1
        return position

    def _once(self, kind: SourceKind, step: int, path: str, text: str) -> Source:
        """A message that is sent again with another cache marker is still the same source."""
        if (kind, text) not in self._by_text:
            self._by_text[kind, text] = self._add(kind, step, path, text or None, shown_at=step)
        return self._by_text[kind, text]

    def _message(self, step: int, position: int, message_id: int, *, is_reply: bool) -> None:
        message, path = read_message(self.snapshot.message(message_id)), f"messages[{position}]"
        self.has_attachments |= bool(message.attachments) and message.role == "user"
        sources = []
        for result in message.tool_results:
            text = content_text(result.content)
            action = self._pairing.answer(result) if is_reply or ("result", text) not in self._by_text else None
            action = action or next((each for each in self._unshown if each.text == text), None)
            sources.append(self._shown_result(action, step, path, result.content, result.is_error))
        if message.role == "assistant":
            sources.append(self._once("model", step, path, _own_words(message)))
        elif message.role == "system":
            sources.append(self._once("instructions", step, path, message.text))
        elif message.text:
            action = self._answered_by(message.text) if is_reply else None
            reply = self._shown_result(action, step, path, message.text, False) if action else None
            known = self._by_text.get(("result", message.text))
            sources.append(reply or known or self._once("user", step, path, message.text))
        for source in sources:
            source.message_ids.add(message_id)
        self.carried.setdefault(message_id, sources)

    def _answered_by(self, text: str) -> Action | None:
        """The action whose result came back as a user's message, as it does for an agent without tool calling."""
        if self._fenced:
            (turn, command), self._fenced = self._fenced, None
            if text.lstrip().startswith("<") or not text.rstrip().endswith("?"):
                return self._act_on_fence(turn, command)
        for action in self._unshown:
            if action.text == text or (len(action.text) > 12 and action.text[:200] in text):
                self._unshown.remove(action)
                return action
        return None

    def _act_on_fence(self, turn: Turn, command: str) -> Action:
        return self._action(turn.step.number, turn, "bash", {"command": command})

    def _shown_result(self, action: Action | None, step: int, path: str, content: Any, is_error: bool) -> Source:
        text = content_text(content)
        if action is None:
            return self._once("result", step, path, text)
        if not action.answered:
            self._answer(action, content, clip(text, 120) if is_error else None)
        source = self._results.get(action)
        if source is None or (text != action.text and parsed(text) != action.result):
            source = self._add("result", step, path, text, action.name, action=action)
        source.shown_at = source.shown_at or step
        self._by_text["result", text] = source
        return source

    def _action(self, step: int, turn: Turn | None, name: str, arguments: Any) -> Action:
        command = shell_command(name, arguments)
        script = None if command is None else read_script(command)
        if script:
            written = list(script.writes)
            if script.bodies and written:
                self._script_writes[written[0]] = files_written_by(script.bodies[0])
            if by_program := [path for file in script.runs for path in self._script_writes.get(file, ())]:
                script.writes += by_program
                script.change = f"runs {script.runs[0]}, which writes {by_program[0]}"
        effect = call_effect(name, arguments, self.config, self._offered.get(name, ""), script=script)
        asked_at = turn.step.number if turn else None
        action = Action(step=step, asked_at=asked_at, name=name, arguments=arguments, effect=effect)
        action.known = turn.known if turn else len(self.sources)
        action.command, action.script, action.requires = command, script, required_checks(name, (), self.config)
        self.actions.append(action)
        if turn:
            turn.actions.append(action)
        if paths := action.paths:
            path = "response" if turn else "arguments"
            self._add("written", step, path, "\n".join(paths), name, action=action)
        return action

    def _tool(self, step: ToolStep) -> None:
        name, arguments = str(step.name), parsed(step.arguments)
        action = self._asked_for(step, name, arguments) or self._action(step.number, None, name, arguments)
        action.step, action.recorded, action.files = step.number, True, step.files
        if arguments is not None and arguments != action.arguments:  # The agent's code had a hand in them.
            action.arguments, action.known = arguments, len(self.sources)
        action.requires = required_checks(name, step.requires, self.config)
        if step.effects is not None or step.files is not None:
            known: dict[str, Any] = {"declared": step.effects, "files": step.files, "script": action.script}
            action.effect = call_effect(name, arguments, self.config, self._offered.get(name, ""), **known)
        if step.finished and "result" not in step.missing:
            error = step.error_text
            path, value = ("result", step.result) if error is None else ("error", error)
            self._answer(action, value, error and clip(error, 120))
            self._results[action] = self._add("result", step.number, path, value, name, action=action)
            self._unshown.append(action)

    def _asked_for(self, step: ToolStep, name: str, arguments: Any) -> Action | None:
        last = next(reversed(self.turns.values()), None)
        # An action in the model's text, or a source without messages: the latest turn is the one that asked.
        if last and not self._asked and ((step.extra or {}).get("text_action") or "messages" in last.step.missing):
            self._fenced = None
            return self._action(step.number, last, name, arguments)
        if self._fenced and (command := shell_command(name, arguments)) and command.strip() == self._fenced[1]:
            turn, self._fenced = self._fenced[0], None
            return self._action(step.number, turn, name, arguments)
        call_id = step.call_id
        namesakes = [pair for pair in self._asked if pair[0].name == name]
        exact = (pair for pair in namesakes if (pair[0].id == call_id if call_id else pair[0].arguments == arguments))
        if (pair := next(exact, namesakes[0] if namesakes else None)) is None:
            return None
        self._asked.remove(pair)
        return pair[1]

    def _answer(self, action: Action, value: Any, error: str | None) -> None:
        action.answered, action.text = True, content_text(value)
        action.result = parsed(value) if isinstance(value, str) and value[:1] in "[{" else value
        action.failure = error or failure_in(action.result, action.text, action.script)


def _own_words(message: Message) -> str:
    calls = [content_text(call.arguments) for call in message.tool_calls]
    return "\n".join(filter(None, [message.text, *calls]))


def actions(snapshot: Snapshot, config: ToolsConfig | None = None) -> list[Action]:
    """Everything that the agent did, in order, each with its effect. `config` is `store.config.tools`."""
    return Story(snapshot, config).actions
