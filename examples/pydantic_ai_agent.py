"""A tool-using agent in pydantic-ai.

snapstore record -- python examples/pydantic_ai_agent.py [--stream]
snapstore rerun last -- python examples/pydantic_ai_agent.py [--stream]
"""

import asyncio
import sys

from pydantic_ai import Agent

QUESTION = "Where is order 4412?"
agent = Agent("openai:gpt-6.1-terra", instructions="Answer briefly.")


@agent.tool_plain
def get_order(order_id: int) -> str:
    """Look up an order."""
    print(f"looking up order {order_id}", file=sys.stderr)
    return "shipped on Monday"


def answer(question: str) -> str:
    return agent.run_sync(question).output


async def answer_streamed(question: str) -> str:
    async with agent.run_stream(question) as result:
        return "".join([piece async for piece in result.stream_text(delta=True)])


if __name__ == "__main__":
    print(asyncio.run(answer_streamed(QUESTION)) if "--stream" in sys.argv else answer(QUESTION))
