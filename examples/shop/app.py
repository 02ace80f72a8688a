"""The web application: `uvicorn shop.app:app`."""

import json
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import StreamingResponse

import snapshotstore

from .agent import support_agent
from .database import open_checkpointer


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with open_checkpointer() as checkpointer:
        await checkpointer.setup()
        yield {"agent": support_agent(checkpointer)}


def describe(scope):
    chat = dict(scope["headers"]).get(b"x-chat-id")
    return {"session": chat.decode()} if chat else None


snapshotstore.instrument()
app = FastAPI(lifespan=lifespan)
app.add_middleware(snapshotstore.RecordingMiddleware, store=snapshotstore.Store(), describe=describe)


@app.post("/chat")
async def chat(request: Request, message: Annotated[str, Body(embed=True)], x_chat_id: Annotated[str, Header()]):
    async def events():
        turn, config = {"messages": [("user", message)]}, {"configurable": {"thread_id": x_chat_id}}
        async for chunk, origin in request.state.agent.astream(turn, config, stream_mode="messages"):
            if origin["langgraph_node"] == "tools":
                yield f"event: tool\ndata: {json.dumps({'name': chunk.name})}\n\n"
            elif chunk.text:
                yield f"data: {json.dumps({'delta': chunk.text})}\n\n"
        yield "data: [DONE]\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
