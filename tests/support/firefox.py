"""Open files in the system's Firefox, which Playwright cannot drive, through WebDriver BiDi.

Firefox and its driver run in a network namespace with nothing but loopback.
"""

import asyncio
import base64
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp

from tests.support import ROOT, loopback_only


def evaluate_in_firefox(files, expression, widths):
    """Give the JSON value of an expression in each file at each width, by `(file name, width)`."""
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "these tests need Firefox on PATH"
    command = [sys.executable, "-m", __name__, program, expression, json.dumps(widths), *files]
    printed = subprocess.run(loopback_only(command), cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    return {(name, width): value for name, width, value in json.loads(printed)}


async def _visit(address, expression, widths, files):
    numbers, found = itertools.count(), []
    async with aiohttp.ClientSession() as client, client.ws_connect(f"{address}/session", max_msg_size=0) as socket:

        async def ask(method, **params):
            await socket.send_json({"id": next(numbers), "method": method, "params": params})
            reply = await socket.receive_json()
            assert reply["type"] == "success", reply
            return reply["result"]

        await ask("session.new", capabilities={})
        context = (await ask("browsingContext.create", type="tab"))["context"]
        for file, width in itertools.product(map(Path, files), widths):
            await ask("browsingContext.setViewport", context=context, viewport={"width": width, "height": 800})
            await ask("browsingContext.navigate", context=context, url="about:blank", wait="complete")
            await ask("browsingContext.navigate", context=context, url=file.as_uri(), wait="complete")
            if folder := os.environ.get("TOOLVET_SCREENSHOTS"):
                image = await ask("browsingContext.captureScreenshot", context=context, origin="document")
                Path(folder, f"firefox-{file.stem}-{width}.png").write_bytes(base64.b64decode(image["data"]))
            script = f"({expression}).then(JSON.stringify)"
            done = await ask("script.evaluate", expression=script, target={"context": context}, awaitPromise=True)
            assert done["type"] == "success", done
            found.append((file.name, width, json.loads(done["result"]["value"])))
        await ask("browser.close")
    return found


def _main(program, expression, widths, *files):
    with tempfile.TemporaryDirectory() as home:
        command = [program, "--headless", "--no-remote", "--profile", home, "--remote-debugging-port", "0"]
        env = {"HOME": home, "PATH": os.environ["PATH"]}
        with subprocess.Popen(
            command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as firefox:
            try:
                address = next(line.split()[-1] for line in firefox.stderr if "BiDi listening on" in line)
                print(json.dumps(asyncio.run(_visit(address, expression, json.loads(widths), files))))
                firefox.communicate(timeout=60)
            finally:
                firefox.kill()


if __name__ == "__main__":
    _main(*sys.argv[1:])
