"""A tool-using agent in the OpenAI Agents SDK.

snapstore record -- python examples/openai_agents_sdk.py [--stream]
snapstore rerun last -- python examples/openai_agents_sdk.py [--stream]
"""

import asyncio
import sys

from agents import Agent, Runner, function_tool

QUESTION = "Where is order 4412?"


@function_tool
def get_order(order_id: int) -> str:
    """Look up an order."""
    print(f"looking up order {order_id}", file=sys.stderr)
    return "shipped on Monday"


agent = Agent(name="support", instructions="Answer briefly.", model="gpt-6.1-terra", tools=[get_order])


def answer(question: str) -> str:
    return Runner.run_sync(agent, question).final_output


async def answer_streamed(question: str) -> str:
    text = ""
    async for event in Runner.run_streamed(agent, question).stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            text += event.data.delta
    return text


if __name__ == "__main__":
    print(asyncio.run(answer_streamed(QUESTION)) if "--stream" in sys.argv else answer(QUESTION))
