"""Every command and snippet of the user docs is valid, and those that are cheap enough run."""

import argparse
import ast
import re
import runpy
import shutil
import sys
import tomllib

import numpy as np
import pytest
import torch
from doc_snippets import PAGES, extract_snippets
from helpers import ROOT, make_box_polygon, write_geotiff, write_layer, write_nests
from mmdet.registry import DATASETS, MODELS, TASK_UTILS, VISBACKENDS
from mmengine.config import Config
from PIL import Image
from video_helpers import encode_clip

import mmfsuav
from mmfsuav.cli.main import build_parser, main
from mmfsuav.datasets.synthetic.flight import FlightPlan, write_flight
from mmfsuav.fileio.annotations import read_labels, write_coco
from mmfsuav.fileio.images import read_image
from mmfsuav.stack.checkpoints import load_checkpoint

# These take minutes or need full datasets. tests/apis, tests/configs and tests/tools run them.
PARSED_ONLY_COMMANDS = ('benchmark', 'mmdet')
PARSED_ONLY_PAGES = ('results.md',)
# Appended to a command, to shorten it.
EXTRA_ARGUMENTS = dict(teach=['--steps', '2'], app=['--no-browser'])
# Configs that the docs tell the user to write.
USER_CONFIGS = ('configs/ms_rpn/mine.py', 'configs/siamese_fcos/my-survey.py')
THIRD_PARTY_PROGRAMS = ('cp', 'mim')


class ArgumentsParsed(BaseException):
    """Stops a script once it has accepted its arguments."""


def get_mmfsuav_arguments(arguments):
    """Return the arguments of the ``mmfsuav`` command in ``arguments``, or None."""
    if arguments and arguments[0] in ('mmfsuav', 'srun', 'torchrun'):
        return arguments[arguments.index('mmfsuav') + 1 :]
    return None


def is_config(code):
    """A config assigns only literals and ``dict`` calls."""
    nodes = list(ast.walk(ast.parse(code)))
    calls = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
    return set(calls) <= {'dict'} and 'import ' not in code


def is_runnable(snippet):
    if snippet.code:
        return not is_config(snippet.code)
    arguments = get_mmfsuav_arguments(snippet.arguments)
    return bool(arguments) and arguments[0] not in PARSED_ONLY_COMMANDS


def parse_script_arguments(script, arguments, monkeypatch):
    original_parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, *args):
        original_parse_args(parser, *args)
        raise ArgumentsParsed

    path = ROOT / script
    with monkeypatch.context() as patch:
        patch.setattr(argparse.ArgumentParser, 'parse_args', parse_and_stop)
        patch.setattr(sys, 'argv', [str(path), *arguments])
        patch.setattr('multiprocessing.set_forkserver_preload', lambda modules: None)
        patch.syspath_prepend(path.parent)
        with pytest.raises(ArgumentsParsed):
            runpy.run_path(str(path), run_name='__main__')


def validate_command(arguments, monkeypatch):
    program, *options = arguments
    if mmfsuav_arguments := get_mmfsuav_arguments(arguments):
        build_parser().parse_args(mmfsuav_arguments)
    elif program == 'python':
        # `[--windows 8]` is an optional argument.
        parse_script_arguments(options[0], [o.strip('[]') for o in options[1:]], monkeypatch)
    elif program == 'make':
        assert re.search(rf'(?m)^{options[0]}:', (ROOT / 'Makefile').read_text())
    elif program == 'pip':
        project = tomllib.loads((ROOT / 'pyproject.toml').read_text())['project']
        for extras in re.findall(r'\.\[(.*?)\]', ' '.join(options)):
            assert set(extras.split(',')) <= set(project['optional-dependencies'])
    else:
        assert program in THIRD_PARTY_PROGRAMS or (ROOT / program).is_file()
    for option in set(options) - set(USER_CONFIGS):
        if option.startswith('configs/'):
            assert Config.fromfile(ROOT / option).model
        elif option.startswith('mmfsuav/'):
            assert (ROOT / option).exists()


def validate_config(code, path):
    path.write_text(code)
    Config.fromfile(path)
    for type_name in re.findall(r"\btype='(\w+)'", code):
        registries = DATASETS, MODELS, TASK_UTILS, VISBACKENDS
        assert any(registry.get(type_name) for registry in registries), type_name


@pytest.mark.parametrize('page', PAGES, ids=lambda page: page.stem)
def test_commands_parse_and_configs_load(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('LOCAL_RANK', '0')  # or mmdet's scripts set it
    snippets = extract_snippets(page)
    assert bool(snippets) == bool(re.search('```(sh|python)', page.read_text('utf-8')))
    for index, snippet in enumerate(snippets):
        print(snippet)
        if snippet.arguments:
            validate_command(snippet.arguments, monkeypatch)
        elif is_config(snippet.code):
            validate_config(snippet.code, tmp_path / f'config_{index}.py')


@pytest.fixture(scope='module')
def user_files(survey, tmp_path_factory):
    """A directory with a small synthetic file for each name that the docs use."""
    root = tmp_path_factory.mktemp('user_files')
    examples, truth = (read_labels(survey / name) for name in ('examples.json', 'truth.json'))
    support_image, photo = examples.images[0], truth.images[0]
    pixels = read_image(support_image.path)
    boxes = tuple(box._replace(name='car') for box in support_image.boxes[:3])
    shutil.copy(support_image.path, root / 'reference.png')
    examples = examples._replace(
        classes=('car',), images=[support_image._replace(path=root / 'reference.png', boxes=boxes)]
    )
    for name in ('labels.json', 'marks.json'):
        write_coco(root / name, examples)
    for name in ('photos', 'more-photos'):
        (root / name).mkdir()
        shutil.copy(photo.path, root / name / 'a.png')
    boxes_in_photo = tuple(box._replace(name='car', score=0.9) for box in photo.boxes)
    truth_image = photo._replace(path=root / 'photos/a.png', boxes=boxes_in_photo)
    write_coco(root / 'truth.json', examples._replace(images=[truth_image]))
    Image.fromarray(pixels[..., ::-1]).save(root / 'photo.jpg')

    write_geotiff(root / 'ortho.tif', pixels[..., ::-1].transpose(2, 0, 1))
    polygons = [make_box_polygon(box.corners) for box in boxes]
    write_layer(root / 'marks.gpkg', polygons, **{'class': ['car'] * len(boxes)})
    encode_clip(root / 'clip.mp4', [np.roll(pixels, shift, axis=1) for shift in (0, 2)])
    for path in write_flight(root / 'flight', pixels, FlightPlan(photo_size=(240, 240)))[2:]:
        path.unlink()

    write_nests(root / 'labels', count=2)
    write_nests(root / 'data/nest', count=1)
    Image.open(root / 'data/nest/000.png').save(root / 'data/nest/tower-001.jpg')
    (root / 'mmfsuav').symlink_to(ROOT / 'mmfsuav')
    shutil.copytree(ROOT / 'configs', root / 'configs')
    for name in ('my.py', 'rtmdet_my-cars.py', USER_CONFIGS[0]):
        (root / name).write_text("_base_ = 'mmfsuav::ms_rpn/ms-rpn_slim_hit-uav.py'")
    for name in ('epoch_12.pth', 'epoch_300.pth'):
        torch.save(load_checkpoint('ms-rpn_slim_hit-uav'), root / name)
    (root / 'work_dirs/mine').mkdir(parents=True)
    (root / 'work_dirs/mine/last_checkpoint').write_text('epoch_12.pth')
    (root / USER_CONFIGS[1]).write_text(
        "_base_ = './siamese-fcos_swish-densenet_coco-file.py'\n"
        "sources = [dict(format='coco', train='labels.json')]\n"
        "supports = dict(data_root='.', sources=sources, novel_classes=['car'], shots=1)\n"
        'model = dict(supports=supports)'
    )
    return root


RUNNABLE_PAGES = [
    page
    for page in PAGES
    if page.name not in PARSED_ONLY_PAGES and any(map(is_runnable, extract_snippets(page)))
]


@pytest.mark.slow
@pytest.mark.parametrize('page', RUNNABLE_PAGES, ids=lambda page: page.stem)
def test_commands_and_snippets_run(page, user_files, tiny_backbone, tmp_path, monkeypatch):
    snippets = list(filter(is_runnable, extract_snippets(page)))
    if any('export' in (snippet.arguments or ()) for snippet in snippets):
        pytest.importorskip('onnxruntime')
    shutil.copytree(user_files, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr('mmfsuav.app.server.run_server', lambda *args, **kwargs: None)
    # The names that the text around a snippet introduces.
    namespace = dict(FewShotDetector=mmfsuav.FewShotDetector, path='ms-rpn_slim_hit-uav')
    for snippet in snippets:
        print(snippet)
        if snippet.code:
            exec(compile(snippet.code, page.name, 'exec'), namespace)
            continue
        arguments = get_mmfsuav_arguments(snippet.arguments)
        if arguments[0] == 'data' and 'result.json' in arguments:
            shutil.copy('truth.json', 'result.json')
        main(arguments + EXTRA_ARGUMENTS.get(arguments[0], []))
        if '--out' in arguments:
            assert (tmp_path / arguments[arguments.index('--out') + 1]).exists()
