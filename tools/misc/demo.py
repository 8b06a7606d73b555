"""Detect two synthetic classes in generated scenes, from five examples of each."""

import argparse
import json
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from mmfsuav.apis import evaluate
from mmfsuav.cli.main import main as run_mmfsuav_command
from mmfsuav.datasets.synthetic.survey import write_survey
from mmfsuav.fileio.annotations import read_coco
from mmfsuav.fileio.images import read_image
from mmfsuav.structures import AnnotatedImage
from mmfsuav.visualization.boxes import draw_boxes

CAPTIONS = 'you mark these', 'mmfsuav finds these', 'and these'
PANEL_GAP = 8


def draw_annotations(image: AnnotatedImage, classes: tuple[str, ...]) -> Image.Image:
    return draw_boxes(read_image(image.path), image.boxes, classes)


def build_comparison_image(panels: list[Image.Image]) -> Image.Image:
    width, height = panels[0].size
    canvas = Image.new('RGB', (len(panels) * (width + PANEL_GAP) - PANEL_GAP, height + 36), 'white')
    for index, (panel, caption) in enumerate(zip(panels, CAPTIONS, strict=True)):
        left = index * (width + PANEL_GAP)
        canvas.paste(panel, (left, 36))
        ImageDraw.Draw(canvas).text((left + 4, 4), caption, 'black', ImageFont.load_default(22))
    return canvas


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--work-dir', type=Path, default=Path('work_dirs/demo'))
    parser.add_argument(
        '--app', nargs=argparse.REMAINDER, help='open the web UI with these options'
    )
    args = parser.parse_args()
    work_directory = args.work_dir
    examples, truth, result = (
        work_directory / f'{name}.json' for name in ('examples', 'truth', 'result')
    )

    write_survey(work_directory)
    if args.app is not None:
        run_mmfsuav_command(['app', str(work_directory / 'photos'), *args.app])
        return
    for command in (
        ['detect', work_directory / 'photos', '--examples', examples, '--out', result],
        ['evaluate', result, truth],
    ):
        print('\n$ mmfsuav', *command)
        run_mmfsuav_command(list(map(str, command)))

    (work_directory / 'score.json').write_text(
        json.dumps(dict(mAP50=evaluate(result, truth).mean_ap))
    )
    panels = [
        draw_annotations(image, annotations.classes)
        for annotations in map(read_coco, (examples, result))
        for image in annotations.images[:2]
    ]
    build_comparison_image(panels).save(work_directory / 'demo.png')
    print(f'\nImage: {work_directory / "demo.png"}\nScore: {work_directory / "score.json"}')


if __name__ == '__main__':
    main()
