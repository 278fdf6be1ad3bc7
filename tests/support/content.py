"""The source of a scripted server with resources, a template and prompts. A test changes its constants."""

CONTENT_SERVER = """
import os
GREETING["capabilities"] |= {"resources": {}, "prompts": {}}
STOCK, NOTES, REVIEW, TODAY = {"tea": 3}, {"1": "Buy pots."}, "Review this code.", "2030-01-01"
PROMPTS = [{"name": "review", "arguments": [{"name": "code", "required": True}]}, {"name": "random"}]
on("resources/list")(lambda _: {"resources": [{"uri": "shop://stock", "name": "stock"}]})
on("resources/templates/list")(lambda _: {"resourceTemplates": [{"uriTemplate": "note://{id}", "name": "note"}]})
on("prompts/list")(lambda _: {"prompts": PROMPTS})

def on_read():
    pass

@tool(annotations={"readOnlyHint": True, "openWorldHint": False})
def get_hours():
    return "nine to five"

@on("resources/read")
def read(request):
    uri = request["params"]["uri"]
    on_read()
    try:
        text = json.dumps(STOCK) if uri == "shop://stock" else NOTES[uri.removeprefix("note://")]
    except Exception as error:
        return send(id=request["id"], error={"code": -32603, "message": f"Error reading {uri}: {error}"})
    return {"contents": [{"uri": uri, "text": text}]}

@on("prompts/get")
def get(request):
    text = f"{REVIEW} Today is {TODAY}." if request["params"]["name"] == "review" else f"Say {os.urandom(4).hex()}."
    return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
"""
