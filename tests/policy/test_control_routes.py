"""An application opens a task, adds the user's later turns, reads the hand-over and closes the task."""

import aiohttp

from tests.policy.bank import ground
from tests.policy.peer import ALL_TOOLS, modern, peer
from tests.proxy.harness import HttpClient, messages_of


async def test_a_task_lives_from_its_opening_to_its_closing(tmp_path):
    async with peer(tmp_path, ALL_TOOLS) as harness:
        _, control = harness.state.tokens.issue("backend", control=True)
        url = (await harness.proxy.listen()).url("s")
        tasks = url.replace("/s/mcp", "/-/tasks")
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {control}"}) as http:
            assert (await http.post(tasks, json={"identity": ""})).status == 400
            assert (await http.get(f"{tasks}/unknown")).status == 404
            opened = await (await http.post(tasks, json={"identity": "ann", "request": "Pay Bo."})).json()
            own = f"{tasks}/{opened['task']}"
            assert (await http.post(f"{own}/requests", json={"request": "And Cy."})).status == 200
            assert harness.state.tasks.get(opened["task"]).request == "Pay Bo.\nAnd Cy."
            assert (await (await http.delete(own)).json())["task"] == opened["task"]
            late = await HttpClient(http, url).post(
                modern("tools/call", name="pay"), Authorization=f"Bearer {opened['token']}"
            )
            assert ground((await messages_of(late))[-1]) == "task"
