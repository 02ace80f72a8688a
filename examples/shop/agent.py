"""The support agent, its tools, and the product expert behind one of them."""

import os

from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import snapshotstore

from . import prompts
from .database import query

CARE = {
    "linen": "Wash linen at 40 degrees and dry it on a line.",
    "wool": "Wash wool by hand in cold water and dry it flat.",
    "cotton": "Wash cotton at 60 degrees; it can go in the dryer.",
}


def build(prompt: str, tools: list, checkpointer):
    model = ChatOpenAI(model=os.environ.get("SHOP_MODEL", "gpt-5")).bind_tools(tools)

    async def think(state: MessagesState):
        return {"messages": [await model.ainvoke([SystemMessage(prompt), *state["messages"]])]}

    graph = StateGraph(MessagesState).add_node("model", think).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(checkpointer=checkpointer)


def _order(order_id: int, *columns: str) -> dict:
    rows = query(f"SELECT {', '.join(columns)} FROM orders WHERE id = ?", order_id)
    return dict(zip(columns, rows[0], strict=True)) if rows else {"error": f"there is no order {order_id}"}


@tool
@snapshotstore.tool(effects=False)
def get_order(order_id: int) -> dict:
    """What was ordered, and its price in dollars."""
    return _order(order_id, "item", "price")


@tool
@snapshotstore.tool(effects=False)
def get_delivery(order_id: int) -> dict:
    """Whether an order was delivered, and how many days ago."""
    return _order(order_id, "status", "days_ago")


@tool
@snapshotstore.tool(effects=True)
def issue_refund(order_id: int, amount: int) -> str:
    """Pay an amount of dollars back to the customer."""
    query("INSERT INTO refunds VALUES (?, ?)", order_id, amount)
    return f"refunded ${amount}"


@tool
@snapshotstore.tool(effects=False)
def read_care_guide(material: str) -> str:
    """How to care for linen, wool or cotton."""
    return CARE.get(material.lower(), "The guide does not cover that material.")


def support_agent(checkpointer):
    expert = build(prompts.EXPERT, [read_care_guide], checkpointer=False).with_config(tags=["nostream"])

    @tool
    async def ask_product_expert(question: str) -> str:
        """Ask about materials and how to care for them."""
        return (await expert.ainvoke({"messages": [("user", question)]}))["messages"][-1].text

    return build(prompts.SUPPORT, [get_order, get_delivery, issue_refund, ask_product_expert], checkpointer)
