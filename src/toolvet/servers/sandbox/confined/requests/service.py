"""Connect to a real service as the server itself would have: with the user's authorities, and through their proxy."""

import asyncio
import ssl
from base64 import b64encode

import h11
from yarl import URL

from toolvet.servers.sandbox.confined.requests.streams import CHUNK_BYTES, HttpStream
from toolvet.servers.urls import proxy_for

CONNECT_TIMEOUT_S = 30


class ServiceConnection(HttpStream):
    """A connection to one service, which carries one request after another."""

    target_prefix = ""
    """What precedes each request's path. It is the service's origin if plain HTTP goes through a proxy."""
    proxy_headers: tuple[tuple[str, str], ...] = ()

    @classmethod
    async def open(cls, host: str, port: int, tls: ssl.SSLContext | None) -> "ServiceConnection":
        """Raises `OSError` with a reason for the user if no verified connection can be made."""
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                return await cls._open(URL.build(scheme="https" if tls else "http", host=host, port=port), tls)
        except ssl.SSLCertVerificationError as error:
            raise OSError(
                f"Its certificate was not accepted ({error.verify_message}). If it comes from a private authority, "
                "the user can name that authority's file in SSL_CERT_FILE"
            ) from None
        except TimeoutError:
            raise OSError(f"It did not answer within {CONNECT_TIMEOUT_S} s") from None
        except (h11.ProtocolError, ValueError) as error:
            raise OSError(f"The HTTP proxy cannot be used: {type(error).__name__}") from None

    @property
    def is_usable(self) -> bool:
        """Whether the service has kept the connection open since its last reply."""
        return not (self.reader.at_eof() or self.writer.is_closing() or self.state.trailing_data[0])

    @classmethod
    async def _open(cls, origin: URL, tls: ssl.SSLContext | None) -> "ServiceConnection":
        if (address := proxy_for(origin)) is None:
            return cls(h11.CLIENT, *await _connect(origin, tls))
        proxy = URL(address if "://" in address else f"http://{address}")
        reader, writer = await _connect(
            proxy, (tls or ssl.create_default_context()) if proxy.scheme == "https" else None
        )
        login = b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
        headers = (("Proxy-Authorization", f"Basic {login}"),) if proxy.user else ()
        connection = cls(h11.CLIENT, reader, writer)
        if tls is None:
            connection.target_prefix, connection.proxy_headers = str(origin), headers
            return connection
        try:
            await _open_tunnel(HttpStream(h11.CLIENT, reader, writer), f"{origin.raw_host}:{origin.port}", headers)
            await writer.start_tls(tls, server_hostname=origin.raw_host)
        except BaseException:
            writer.close()
            raise
        return connection


async def _connect(url: URL, tls: ssl.SSLContext | None) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    return await asyncio.open_connection(url.raw_host, url.port, ssl=tls, limit=CHUNK_BYTES)


async def _open_tunnel(proxy: HttpStream, authority: str, headers: tuple[tuple[str, str], ...]) -> None:
    request = h11.Request(method="CONNECT", target=authority, headers=[("Host", authority), *headers])
    await proxy.send([request, h11.EndOfMessage()])
    reply = await proxy.receive()
    if not (isinstance(reply, h11.Response) and 200 <= reply.status_code < 300):
        raise OSError(f"The HTTP proxy answered with {getattr(reply, 'status_code', 'nothing')}")
