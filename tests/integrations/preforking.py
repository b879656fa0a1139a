"""Serves the webhook example as a pre-forking server does: the parent uses the App, and then forks."""

import asyncio
import os
import signal
import socket
import sys

import uvicorn
import webhooks


async def create_tables():
    async with webhooks.engine.begin() as connection:
        await connection.run_sync(webhooks.Base.metadata.create_all)
    await webhooks.engine.dispose()


def serve(descriptor):
    if child := os.fork():
        return child
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # uvicorn raises it again once it has shut down.
    uvicorn.Server(uvicorn.Config(webhooks.api, log_level="warning")).run([socket.socket(fileno=descriptor)])
    os._exit(0)


asyncio.run(create_tables())
webhooks.app.publish("order_placed", {"order_id": "before", "cents": 1})
children = [serve(int(descriptor)) for descriptor in sys.argv[1:]]
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.exit(max(os.waitpid(child, 0)[1] != 0 for child in children))
