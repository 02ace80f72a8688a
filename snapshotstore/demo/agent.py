"""The agent: an ordinary tool loop, recorded by `@tool` and `@model`."""

import json
from typing import Any

import snapshotstore
from snapshotstore.demo.scripted import Json, complete
from snapshotstore.demo.shop import CURRENT_POLICY, ORDERS, POLICIES

INSTRUCTIONS = "You answer support tickets. Check the order and the refund policy before you refund."


def _declare(name: str, description: str, **parameters: str) -> Json:
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in parameters.items()}}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


TOOLS = [
    _declare("get_order", "Look up an order.", order_id="string"),
    _declare("recall", "Read from long-term memory.", key="string"),
    _declare("issue_refund", "Pay money back.", order_id="string", amount="number"),
]


class SupportAgent:
    """Each worker has its own cached copy of the memory."""

    def __init__(self, cached_version: str) -> None:
        self._cached_version = cached_version

    @snapshotstore.tool(effects=False)
    def get_order(self, order_id: str) -> Json:
        return ORDERS.get(order_id, {"error": "no such order"})

    @snapshotstore.tool(effects=False)
    def recall(self, key: str) -> str:
        text = POLICIES[self._cached_version]
        snapshotstore.current_run().memory_read(key, text, version=self._cached_version)
        return text

    @snapshotstore.tool(effects=True, requires="get_order")
    def issue_refund(self, order_id: str, amount: float) -> Json:
        return {"order_id": order_id, "refunded": amount}

    def handle(self, ticket: str) -> str:
        messages: list[Json] = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": ticket}]
        while True:
            reply = complete(messages, TOOLS)["choices"][0]["message"]
            messages.append(reply)
            calls = reply.get("tool_calls", [])
            if messages[-2].get("name") == "recall":
                _log_decision(messages[-3]["content"], messages[-2]["content"], refund=bool(calls))
            if not calls:
                return str(reply["content"])
            messages += map(self._use_tool, calls)

    def _use_tool(self, call: Json) -> Json:
        name = call["function"]["name"]
        result: Any = getattr(self, name)(**json.loads(call["function"]["arguments"]))
        content = result if isinstance(result, str) else json.dumps(result)
        return {"role": "tool", "tool_call_id": call["id"], "name": name, "content": content}


def _log_decision(order: str, policy: str, *, refund: bool) -> None:
    choice, other, side = ("refund", "decline", "inside") if refund else ("decline", "refund", "outside")
    snapshotstore.current_run().decision(
        "eligibility",
        choice,
        options={choice: 0.95, other: 0.05},
        confidence=0.95,
        reason=f"{side} the refund window",
        context={"days_since_delivery": json.loads(order).get("days_since_delivery"), "policy": policy},
    )


def handle_ticket(ticket: str) -> str:
    """The agent with a fresh cache, for `snapstore rerun` and `snapstore fork`."""
    return SupportAgent(CURRENT_POLICY).handle(ticket)
