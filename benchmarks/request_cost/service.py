"""An HTTPS service that answers at once, and only to the real key. Its arguments are a port and a certificate."""

import ssl
import sys

from aiohttp import web


async def answer(request: web.Request) -> web.Response:
    if request.headers["Authorization"] != "Bearer fake-token-0123456789":
        raise web.HTTPUnauthorized
    if request.path == "/files/archive":
        return web.Response(body=b"some text " * (10 * 2**20))
    return web.json_response({"id": 7, "title": "The teapot leaks", "body": "It does. " * 200})


if __name__ == "__main__":
    application, tls = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    application.router.add_get("/{path:.*}", answer)
    tls.load_cert_chain(sys.argv[2])
    web.run_app(application, host="127.0.0.1", port=int(sys.argv[1]), ssl_context=tls, access_log=None)
