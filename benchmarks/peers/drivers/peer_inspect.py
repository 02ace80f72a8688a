"""inspect-ai: one eval, one sample per run, mockllm answering from the corpus, written to one .eval log.

"default": with its realtime sample buffer. "norealtime": without it. "control": no sample logging at all.
"""

import json
from typing import Any

import inspect_ai
from harness import Peer
from inspect_ai.dataset import Sample
from inspect_ai.log import list_eval_logs, read_eval_log_sample
from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
    ModelOutput,
    ModelUsage,
    execute_tools,
    get_model,
)
from inspect_ai.solver import solver
from inspect_ai.tool import ToolCall, ToolDef, ToolParams


def to_inspect(m):
    if m["role"] != "assistant":
        return {"system": ChatMessageSystem, "user": ChatMessageUser}[m["role"]](content=m["content"])
    calls = [
        ToolCall(c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
        for c in m.get("tool_calls") or []
    ]
    return ChatMessageAssistant(content=m["content"] or "", tool_calls=calls or None)


def to_openai(m):
    out = {"role": m.role, "content": m.text}
    if isinstance(m, ChatMessageTool):
        out.update(tool_call_id=m.tool_call_id, name=m.function)
    if getattr(m, "tool_calls", None):
        out["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.function, "arguments": c.arguments}}
            for c in m.tool_calls
        ]
    return out


class Driver(Peer):
    def reply(self, *_):
        output = ModelOutput.from_message(to_inspect(self.current))
        output.usage = ModelUsage()  # or mockllm would count tokens with tiktoken, which downloads its tables
        return output

    def tool(self, schema):
        async def execute(**kwargs: Any):
            return self.current["content"]

        params = ToolParams.model_validate(schema["parameters"])
        for name, param in params.properties.items():
            param.description = param.description or name
        return ToolDef(execute, name=schema["name"], description=schema["description"], parameters=params)

    def record(self, runs, meter):
        by_id = {run["id"]: run for run in runs}

        @solver
        def agent():
            async def solve(state, generate):
                meter.settle()
                run = by_id[state.sample_id]
                meter.handle(run["id"], run["id"])
                tools = [self.tool(t["function"]) for t in run["tools"] or []]
                state.messages = []
                for message in run["messages"]:
                    self.current = message
                    if self.current["role"] == "assistant":
                        state.output = await get_model().generate(state.messages, tools)
                        state.messages.append(state.output.message)
                    elif self.current["role"] == "tool":  # the corpus has one call per assistant message
                        state.messages.extend((await execute_tools(state.messages, tools)).messages)
                    else:
                        state.messages.append(to_inspect(self.current))
                        continue
                    meter.step()
                return state

            return solve

        task = inspect_ai.Task(dataset=[Sample(id=r["id"], input=r["id"]) for r in runs], solver=agent())
        [log] = inspect_ai.eval(
            task,
            model=get_model("mockllm/model", custom_outputs=self.reply),
            max_samples=1,
            log_dir=str(self.store),
            display="none",
            ctl_server=False,
            score=False,
            log_realtime=self.variant == "default",
            log_samples=self.variant != "control",
        )
        assert log.status == "success", log.error

    def open_reader(self):
        logs = list_eval_logs(str(self.store))
        self.log = logs[0].name

    def load(self, handle):
        return read_eval_log_sample(self.log, handle, resolve_attachments="full")

    def decode(self, loaded):
        steps = []
        for e in loaded.events:
            if e.event == "tool":
                steps.append(
                    {"kind": "tool", "input": {"name": e.function, "arguments": e.arguments}, "output": e.result}
                )
            elif e.event == "model" and not e.pending:
                tools = [{"type": "function", "function": t.model_dump(exclude_none=True)} for t in e.tools]
                steps.append(
                    {
                        "kind": "model",
                        "output": to_openai(e.output.message),
                        "input": {"messages": [to_openai(m) for m in e.input], "tools": tools or None},
                    }
                )
        return steps
