"""Time the web UI in Chromium, from an annotation to the updated detections.

The image is a 2,048 px GeoTIFF of synthetic scenes. Run it on an idle machine.
"""

import argparse
import shutil
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from playwright.sync_api import Page, sync_playwright

from mmfsuav.apis import Project
from mmfsuav.app.server import serve_project
from mmfsuav.datasets.synthetic.survey import write_survey
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.images import read_image
from mmfsuav.structures import Box
from mmfsuav.utils.memory import disable_malloc_trim

SCENE_SIZE = 512
TIMEOUT_MS = 600_000
BROWSER_ARGUMENTS = '--disable-background-networking', '--disable-component-update'


def write_mosaic(directory: Path, scenes_per_side: int) -> tuple[Path, list[Box]]:
    """Write the image, and return it with the boxes of its most frequent class."""
    write_survey(directory, photos=scenes_per_side**2, size=SCENE_SIZE)
    size = scenes_per_side * SCENE_SIZE
    pixels, boxes = np.zeros((size, size, 3), np.uint8), list[Box]()
    origins = product(range(0, size, SCENE_SIZE), repeat=2)
    for image, (x, y) in zip(read_labels(directory / 'truth.json').images, origins, strict=True):
        pixels[y : y + SCENE_SIZE, x : x + SCENE_SIZE] = read_image(image.path)
        boxes += [box.translate_by(x, y) for box in image.boxes]
    path, transform = directory / 'ortho.tif', rasterio.Affine(0.1, 0, 5e5, 0, -0.1, 5e6)
    with rasterio.open(path, 'w', 'GTiff', size, size, 3, 'EPSG:32633', transform, 'uint8') as file:
        file.write(pixels[..., ::-1].transpose(2, 0, 1))
    ((name, _),) = Counter(box.name for box in boxes).most_common(1)
    return path, [box for box in boxes if box.name == name]


def time_annotation(page: Page, box: Box) -> tuple[float, float]:
    """Return the seconds until the first new detections are shown, and until all are."""
    page.evaluate(
        '() => { window.oldDetections = new Set(app.store.scene.detections.map(String)) }'
    )
    start_time = time.perf_counter()
    page.evaluate('(bbox) => app.store.addBox(bbox)', list(box.corners))
    page.wait_for_function(
        '() => app.isIdle() || app.store.scene.detections.some((d) => !oldDetections.has(`${d}`))',
        polling=20,
    )
    first_seconds = time.perf_counter() - start_time
    page.wait_for_function('() => app.isIdle()', polling=20)
    return first_seconds, time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--scenes', type=int, default=4, help='512 px scenes along each side')
    parser.add_argument('--annotations', type=int, default=6)
    parser.add_argument('--screenshot', type=Path, help='write the final page to this image file')
    args = parser.parse_args()
    disable_malloc_trim()
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        path, boxes = write_mosaic(Path(directory), args.scenes)
        browser = playwright.chromium.launch(
            executable_path=shutil.which('chromium'), args=BROWSER_ARGUMENTS
        )
        with Project(path) as project, serve_project(project, port=0) as url:
            page = browser.new_page(viewport={'width': 1280, 'height': 760})
            page.set_default_timeout(TIMEOUT_MS)
            page.goto(url)
            page.wait_for_function('() => window.app?.isIdle()')
            for number, box in enumerate(boxes[: args.annotations], 1):
                first_seconds, total_seconds = time_annotation(page, box)
                print(
                    f'annotation {number}: first detections after {first_seconds:.1f} s, '
                    f'the whole view after {total_seconds:.1f} s',
                    flush=True,
                )
            if args.screenshot:
                page.screenshot(path=args.screenshot)


if __name__ == '__main__':
    main()
