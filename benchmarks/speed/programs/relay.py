"""The baseline: the least that a stdio proxy can do. It parses each message, writes it again, and decides nothing."""

import asyncio
import json
import sys
from asyncio.subprocess import PIPE

LONGEST_LINE = 2**27


async def pump(source, write):
    async for line in source:
        write(json.dumps(json.loads(line)).encode() + b"\n")


def write_to_client(line):
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()


async def relay(command):
    from_client = asyncio.StreamReader(LONGEST_LINE)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(from_client), sys.stdin)
    server = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, limit=LONGEST_LINE)
    replies = asyncio.create_task(pump(server.stdout, write_to_client))
    await pump(from_client, server.stdin.write)
    server.stdin.close()
    await replies


asyncio.run(relay(sys.argv[1:]))
