"""The made-up shop that the agent works for."""

from typing import Any

POLICY_KEY = "refund-policy"
POLICIES = {
    "v1": "Refund orders up to 60 days after delivery.",
    "v2": "Refund orders up to 30 days after delivery.",
}
CURRENT_POLICY = "v2"

ORDERS: dict[str, dict[str, Any]] = {
    "ORD-4412": {"item": "kettle", "price": 39, "days_since_delivery": 12},
    "ORD-4507": {"item": "desk lamp", "price": 64, "days_since_delivery": 41},
    "ORD-4631": {"item": "headphones", "price": 249, "days_since_delivery": 45},
}
