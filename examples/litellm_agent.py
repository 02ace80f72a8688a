"""A tool-using agent on LiteLLM. LiteLLM does not run tools itself, so the function is wrapped with one line.

snapstore record -- python examples/litellm_agent.py [--stream]
snapstore rerun last -- python examples/litellm_agent.py [--stream]
"""

import asyncio
import json
import sys

import litellm

import snapshotstore

QUESTION = "Where is order 4412?"
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "integer"}}, "required": ["order_id"]}
TOOL = {"name": "get_order", "description": "Look up an order.", "parameters": SCHEMA}
REQUEST = {"model": "openai/gpt-6.1-terra", "tools": [{"type": "function", "function": TOOL}]}


@snapshotstore.tool
def get_order(order_id: int) -> str:
    print(f"looking up order {order_id}", file=sys.stderr)
    return "shipped on Monday"


def use_tools(reply: litellm.Message) -> list[dict]:
    return [
        {"role": "tool", "tool_call_id": call.id, "content": get_order(**json.loads(call.function.arguments))}
        for call in reply.tool_calls
    ]


def answer(question: str) -> str:
    messages = [{"role": "user", "content": question}]
    while (reply := litellm.completion(messages=messages, **REQUEST).choices[0].message).tool_calls:
        messages += [reply, *use_tools(reply)]
    return reply.content


async def answer_streamed(question: str) -> str:
    messages = [{"role": "user", "content": question}]
    while True:
        chunks = [chunk async for chunk in await litellm.acompletion(messages=messages, stream=True, **REQUEST)]
        reply = litellm.stream_chunk_builder(chunks).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages += [reply, *use_tools(reply)]


if __name__ == "__main__":
    print(asyncio.run(answer_streamed(QUESTION)) if "--stream" in sys.argv else answer(QUESTION))
