"""A model that answers at once over OpenAI's Responses API. It calls `echo`, and then says that it is done."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "echo", "arguments": '{"text": "tea"}'}
TEXT = {"type": "output_text", "text": "Done.", "annotations": []}
ANSWER = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [TEXT]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        has_called = b"function_call_output" in self.rfile.read(int(self.headers["Content-Length"]))
        response = {"id": "resp_1", "model": "scripted", "output": [ANSWER if has_called else CALL]}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'type': 'response.completed', 'response': response})}\n\n".encode())

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
