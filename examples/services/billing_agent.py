"""A service in pydantic-ai. It answers each of its arguments, all at once."""

import asyncio
import os
import sys

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset


def opening_hours() -> str:
    """When the shop is open."""
    return "9 to 5"


async def main(prompts: list[str]) -> None:
    server = MCPToolset(os.environ["MCP_URL"], init_timeout=60)
    agent = Agent("openai-chat:gpt-5", toolsets=[server], tools=[opening_hours])
    async with agent:
        for result in await asyncio.gather(*(agent.run(it) for it in prompts)):
            print(result.output)


asyncio.run(main(sys.argv[1:]))
