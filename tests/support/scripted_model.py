"""A scripted model on loopback that speaks three APIs, streamed or not. It shares no code with toolvet.

A script takes a `Prompt`. It returns the answer as text, a list of `(tool, arguments)` to call, or an HTTP status.
Streams come in pieces of three characters, so that every id and secret is cut somewhere.
"""

import json
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

MODEL = "scripted-2026"
INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 40, 10


class Prompt(NamedTuple):
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def results(self):
        """The text of each tool's result so far."""
        items = self.body.get("messages") or self.body["input"]
        items = [] if isinstance(items, str) else items
        blocks = [block for item in items if isinstance(item.get("content"), list) for block in item["content"]]
        found = [item["content"] for item in items if item.get("role") == "tool"]
        found += [item["output"] for item in items if "output" in item]
        found += [block["content"] for block in blocks if block.get("type") == "tool_result"]
        return [each if isinstance(each, str) else "".join(part["text"] for part in each) for each in found]

    def name_of(self, tool):
        """The name under which a tool is offered, with any prefix."""
        return next((name for name in self.tools if name.endswith(tool)), tool)


def _pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def _chat(request, text, calls):
    calls = [{"id": _new_id("call"), "type": "function", "function": call} for call in calls]
    head = {"id": _new_id("chatcmpl"), "created": int(time.time()), "model": MODEL}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 110}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED_TOKENS}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    message = {"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(text))]
    for index, call in enumerate(calls):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        pieces = _pieces(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [end | {"delta": {}}]})
    if request.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    whole = head | {"object": "chat.completion", "choices": [end | {"message": message}], "usage": usage}
    return whole, [*(head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks), "[DONE]"]


def _responses(request, text, calls):
    part = {"type": "output_text", "text": text, "annotations": []}
    items = [{"type": "function_call", "id": _new_id("fc"), "call_id": _new_id("call"), **call} for call in calls]
    items = items or [{"type": "message", "id": _new_id("msg"), "role": "assistant", "content": [part]}]
    items = [item | {"status": "completed"} for item in items]
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": 110}
    usage["input_tokens_details"] = {"cached_tokens": CACHED_TOKENS}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    head = {"id": _new_id("resp"), "object": "response", "created_at": int(time.time()), "model": MODEL}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    whole = head | {"status": "completed", "output": items, "usage": usage}
    events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        empty = item | ({"arguments": ""} if calls else {"content": []})
        events.append({"type": "response.output_item.added", "output_index": index, "item": empty})
        if not calls:
            place |= {"content_index": 0, "logprobs": []}
            events.append({"type": "response.content_part.added", "part": part | {"text": ""}, **place})
        kind, key = ("function_call_arguments", "arguments") if calls else ("output_text", "text")
        content = item.get("arguments", text)
        events += [{"type": f"response.{kind}.delta", "delta": piece, **place} for piece in _pieces(content)]
        events.append({"type": f"response.{kind}.done", key: content, **place})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _messages(request, text, calls):
    blocks = [
        {"type": "tool_use", "id": _new_id("toolu"), "name": call["name"], "input": json.loads(call["arguments"])}
        for call in calls
    ] or [{"type": "text", "text": text}]
    usage = {"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS}
    head = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": MODEL}
    end = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        empty = block | ({"input": {}} if calls else {"text": ""})
        events += [{"type": "content_block_start", "index": index, "content_block": empty}, {"type": "ping"}]
        kind, key = ("input_json_delta", "partial_json") if calls else ("text_delta", "text")
        pieces = _pieces(calls[index]["arguments"] if calls else text)
        events += [{"type": "content_block_delta", "index": index, "delta": {"type": kind, key: p}} for p in pieces]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": end, "usage": {"output_tokens": OUTPUT_TOKENS}}]
    whole = head | end | {"content": blocks, "usage": usage | {"output_tokens": OUTPUT_TOKENS}}
    return whole, [*events, {"type": "message_stop"}]


def reply_to(path, request, step):
    """Return a step of a script as a whole reply of the API at `path`, and as the events of its stream."""
    text, calls = (step, []) if isinstance(step, str) else ("", step)
    speak = {"completions": _chat, "responses": _responses, "messages": _messages}[path.rpartition("/")[2]]
    return speak(request, text, [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls])


@contextmanager
def scripted_model(script, before_last_event=lambda: None):
    """Yield the model's base URL, and the list of the prompts that it gets."""
    prompts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompts.append(prompt := Prompt(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
            if isinstance(step := script(prompt), int):
                key = prompt.headers.get("authorization")
                return self.answer(
                    step, {"error": {"message": f"Refused the request with {key}".replace("Bearer", "")}}
                )
            whole, events = reply_to(self.path.partition("?")[0], body, step)
            with suppress(ConnectionError):
                return self.stream(events) if body.get("stream") else self.answer(200, whole)

        def do_GET(self):
            self.answer(200, {"object": "list", "data": [{"id": MODEL}]})

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def stream(self, events):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream; charset=utf-8")
            self.end_headers()
            for event in events:
                if event is events[-1]:
                    before_last_event()
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", prompts
        finally:
            server.shutdown()
