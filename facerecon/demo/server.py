"""Serving the page to this machine alone."""

import os
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from facerecon.devices import Device, resolve_device
from facerecon.errors import MissingExtraError, OptionError

HOST = "127.0.0.1"
MAX_UPLOAD = "100mb"
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"
"""Has the browser refuse anything from another host, whatever a later Gradio may ask for."""


@contextmanager
def serving(port: int | None = None, device: Device = None) -> Iterator[str]:
    """Gives the page's address. Afterwards the server is closed, and all of its files are gone."""
    if port is not None and not 0 < port < 65536:
        raise OptionError(f"port runs from 1 to 65535, not {port}")
    target = resolve_device(device)
    with tempfile.TemporaryDirectory(prefix="facerecon-demo-") as folder, mock.patch.dict(os.environ):
        # Gradio's variables could share the page, or open other folders to it.
        for name in [name for name in os.environ if name.startswith("GRADIO_")]:
            del os.environ[name]
        os.environ.update(GRADIO_TEMP_DIR=folder, GRADIO_ANALYTICS_ENABLED="False")
        os.environ["no_proxy"] = f"{HOST},{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"
        try:
            import gradio  # noqa: F401
        except ImportError as error:
            raise MissingExtraError(
                f'the demo needs Gradio: run pip install ".[demo]" in facerecon\'s folder ({error})'
            ) from error
        from facerecon.demo.page import build_page

        page = build_page(target)
        try:
            yield _launch(page, port)
        finally:
            page.close(verbose=False)


def _launch(page: Any, port: int | None) -> str:
    from starlette.middleware import Middleware
    from starlette.middleware.base import BaseHTTPMiddleware
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    guards = [
        # Another site could otherwise reach the page by pointing a name of its own at this machine.
        Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
        Middleware(BaseHTTPMiddleware, dispatch=_with_policy),
    ]
    try:
        return page.launch(
            server_name=HOST,
            server_port=port,
            share=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            run_history=False,
            footer_links=[],
            css=".image-frame img { object-fit: contain }",  # Small pictures fill their frames.
            max_file_size=MAX_UPLOAD,
            app_kwargs={"middleware": guards},
            prevent_thread_lock=True,
            quiet=True,
        )[1]
    except OSError as error:
        raise OptionError(
            f"cannot listen on port {port or '7860 to 7959'}: choose another with --port"
        ) from error


async def _with_policy(request: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    response = await call_next(request)
    response.headers.append("Content-Security-Policy", _POLICY)
    return response
