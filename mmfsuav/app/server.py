"""Serve a project's web UI: the page, its synchronization requests, and image data."""

import json
import secrets
import socket
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    PlainTextResponse,
    Response,
)
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from mmfsuav.apis import Project
from mmfsuav.apis.project.records import ImageRef
from mmfsuav.app.origin_middleware import HOST, SameOriginMiddleware
from mmfsuav.app.rendering import TEMPLATES
from mmfsuav.app.sync import SyncService
from mmfsuav.errors import InputError
from mmfsuav.fileio.images import open_image
from mmfsuav.structures import Box
from mmfsuav.visualization.boxes import draw_crop

_DEFAULT_PORT = 8642
_MAX_TILE_LEVEL = 24
_THUMBNAIL_SIZE, _CROP_SIZE = 200, 288
_CROP_CONTEXT, _CROP_COLOR = 3.5, (255, 230, 0)
# Chroma subsampling would blur a small object's color.
_JPEG_OPTIONS = (
    cv2.IMWRITE_JPEG_QUALITY,
    92,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
)


def run_server(project: Project, port: int | None = None, open_browser: bool = True) -> None:
    """Serve ``project`` until ``KeyboardInterrupt``.

    Args:
        project: The project to edit.
        port: By default 8642, or any free port if that one is in use.
        open_browser: Whether to open the page in the default browser.
    """
    launch_token = secrets.token_urlsafe(16) if open_browser else None
    with serve_project(project, port, launch_token) as url:
        print(f'Open {url} (Ctrl+C stops the server)', flush=True)
        if launch_token:
            webbrowser.open(f'{url.rsplit("/", 2)[0]}/{launch_token}')
        while True:
            time.sleep(3600)


@contextmanager
def serve_project(
    project: Project, port: int | None = None, launch_token: str | None = None
) -> Iterator[str]:
    """Serve ``project`` on a background thread, and yield the URL, which contains a new token."""
    token = secrets.token_urlsafe(16)
    with _create_listener(port) as listener:
        service = SyncService(project)
        app = SameOriginMiddleware(_create_app(service, token), token, launch_token)
        config = uvicorn.Config(
            app,
            lifespan='off',
            ws='none',
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f'http://{HOST}:{listener.getsockname()[1]}/{token}/'
        finally:
            server.should_exit = True
            service.stop()
            thread.join()


def _create_app(service: SyncService, token: str) -> Starlette:
    project = service.project

    def get_image_ref(request: Request) -> ImageRef:
        if (index := request.path_params['index']) >= len(project.pictures):
            raise HTTPException(404)
        return project.pictures[index]

    def serve_page(request: Request) -> Response:
        annotated = {annotation.image_ref for annotation in project.marks.list_annotations()}
        html = TEMPLATES.get_template('page.html').render(
            title=project.arguments[0].name,
            image_names=list(map(project.get_display_name, project.pictures)),
            initial_index=next(
                (i for i, ref in enumerate(project.pictures) if ref in annotated), 0
            ),
        )
        return HTMLResponse(html.encode(errors='replace'))

    async def serve_sync(request: Request) -> Response:
        reply = await run_in_threadpool(service.handle_request, await request.json())
        # ASCII escapes also encode the surrogates of a file name that is not UTF-8.
        return Response(json.dumps(reply), media_type='application/json')

    def serve_tile(request: Request) -> Response:
        path, frame = get_image_ref(request)
        level, column, row = (request.path_params[name] for name in ('level', 'column', 'row'))
        level = min(level, _MAX_TILE_LEVEL)
        if (
            tile := project.rasters.read_tile(path, project.bands, frame, level, column, row)
        ) is None:
            raise HTTPException(404)
        return _encode_jpeg(tile)

    def serve_thumbnail(request: Request) -> Response:
        path, frame = get_image_ref(request)
        with open_image(path, project.bands, frame) as raster:
            return _encode_jpeg(raster.read_overview(_THUMBNAIL_SIZE)[0])

    def serve_crop(request: Request) -> Response:
        x1, y1, x2, y2 = map(float, request.query_params['bbox'].split(','))
        with project.open_image(get_image_ref(request)) as raster:
            crop = draw_crop(
                raster, Box('', x1, y1, x2, y2), _CROP_COLOR, _CROP_SIZE, _CROP_CONTEXT
            )
        return _encode_jpeg(np.asarray(crop)[..., ::-1])

    def serve_saved_file(request: Request) -> Response:
        for path in service.worker.saved.paths if service.worker.saved else ():
            if path.name == request.path_params['name'] and path.is_file():
                return FileResponse(path, headers={'Cache-Control': 'no-store'})
        raise HTTPException(404)

    def serve_input_error(request: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error).encode(errors='replace'), 422)

    routes = [
        Route('/', serve_page),
        Route('/sync', serve_sync, methods=['POST']),
        Route('/tile/{index:int}/{level:int}/{column:int}/{row:int}', serve_tile),
        Route('/thumbnail/{index:int}', serve_thumbnail),
        Route('/crop/{index:int}', serve_crop),
        Route('/saved/{name}', serve_saved_file),
        Mount('/static', StaticFiles(directory=Path(__file__).with_name('static'))),
    ]
    handlers = {InputError: serve_input_error, OSError: serve_input_error}
    return Starlette(routes=[Mount(f'/{token}', routes=routes)], exception_handlers=handlers)


def _encode_jpeg(pixels: np.ndarray) -> Response:
    """The URL of image data contains the file's version, so the browser may cache it."""
    content = cv2.imencode('.jpg', pixels, _JPEG_OPTIONS)[1].tobytes()
    headers = {'Cache-Control': 'private, max-age=3600'}
    return Response(content, headers=headers, media_type='image/jpeg')


def _create_listener(port: int | None) -> socket.socket:
    for candidate in (_DEFAULT_PORT, 0) if port is None else (port,):
        try:
            return socket.create_server((HOST, candidate))
        except OSError, OverflowError:
            continue
    raise InputError(f'--port {port} is in use or not allowed; choose another port')
