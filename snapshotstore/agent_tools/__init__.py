"""Read-only tools with which an agent answers "why did you do that?" from its own record."""

from snapshotstore.agent_tools.schemas import TOOL_NAMES, anthropic_tools, openai_tools
from snapshotstore.agent_tools.tools import AgentTools

__all__ = ["TOOL_NAMES", "AgentTools", "anthropic_tools", "openai_tools"]
