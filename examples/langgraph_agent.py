"""A tool-using agent in LangGraph.

snapstore record -- python examples/langgraph_agent.py [--stream]
snapstore rerun last -- python examples/langgraph_agent.py [--stream]
"""

import asyncio
import sys

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

QUESTION = "Where is order 4412?"


@tool
def get_order(order_id: int) -> str:
    """Look up an order."""
    print(f"looking up order {order_id}", file=sys.stderr)
    return "shipped on Monday"


model = ChatOpenAI(model="gpt-6.1-terra").bind_tools([get_order])
builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", ToolNode([get_order]))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile()


def answer(question: str) -> str:
    return graph.invoke({"messages": [("user", question)]})["messages"][-1].text


async def answer_streamed(question: str) -> str:
    chunks = graph.astream({"messages": [("user", question)]}, stream_mode="messages")
    return "".join([chunk.text async for chunk, origin in chunks if origin["langgraph_node"] == "model"])


if __name__ == "__main__":
    print(asyncio.run(answer_streamed(QUESTION)) if "--stream" in sys.argv else answer(QUESTION))
