"""The package as users install and start it."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml
from helpers import ROOT, write_image
from mmdet.registry import MODELS
from mmengine.config import Config

from mmfsuav.stack.checkpoints import load_checkpoint

CONSOLE_SCRIPT_PREAMBLE = 'import atexit, sys; sys.argv[0] = "mmfsuav"'


def run_python(code, *arguments, **options):
    command = [sys.executable, '-c', code, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_command(*arguments, **options):
    """Run the console script. The output ends with the names of the imported modules."""
    code = (
        f'{CONSOLE_SCRIPT_PREAMBLE}; atexit.register(lambda: print(*sys.modules)); '
        'from mmfsuav.cli.main import main; main()'
    )
    return run_python(code, *arguments, **options)


def test_help_imports_no_numpy():
    assert not {'numpy', 'torch'} & set(run_command('--help').split())


def test_data_command_imports_no_torch_and_escapes_for_ascii_terminal(tmp_path):
    write_image(tmp_path / 'a.png')
    table = 'image_path,xmin,ymin,xmax,ymax,label\na.png,10,10,30,30,ipê\n'
    (tmp_path / 'a.csv').write_text(table, 'utf-8')
    environment = dict(os.environ, LC_ALL='C', PYTHONUTF8='0', PYTHONCOERCECLOCALE='0')
    output = run_command(
        'data', 'convert', tmp_path / 'a.csv', '--out', tmp_path / 'a.json', env=environment
    )
    assert r'1  ip\xea' in output
    assert 'torch' not in output.split()


@pytest.mark.slow
def test_public_names_import_under_console_script():
    code = (
        f'{CONSOLE_SCRIPT_PREAMBLE}; from mmfsuav import Detector; '
        'from mmdet.registry import MODELS; print(Detector.__name__, "SiameseFCOS" in MODELS)'
    )
    assert run_python(code).split() == ['Detector', 'True']


@pytest.mark.slow
def test_wheel_detects_outside_checkout(dinov2, survey, tmp_path):
    ignored = shutil.ignore_patterns('.*', 'work_dirs', 'data', 'build', '*.egg-info')
    shutil.copytree(ROOT, tmp_path / 'source', ignore=ignored)
    build_code = 'from setuptools.build_meta import build_wheel; build_wheel("..")'
    run_python(build_code, cwd=tmp_path / 'source')
    with zipfile.ZipFile(next(tmp_path.glob('*.whl'))) as wheel:
        wheel.extractall(tmp_path / 'site')
    site_files = {
        path.relative_to(tmp_path / 'site') for path in (tmp_path / 'site/mmfsuav').rglob('*.*')
    }
    source_files = {
        path.relative_to(ROOT)
        for path in (ROOT / 'mmfsuav').rglob('[!.]*.*')
        if not {'.mim', '__pycache__'} & set(path.parts)
    }
    assert source_files <= site_files
    assert (tmp_path / 'site/mmfsuav/.mim/tools/train.py').is_file()
    assert (tmp_path / 'site/mmfsuav/.mim/model-index.yml').is_file()

    (tmp_path / 'custom.py').write_text(
        "_base_ = 'mmfsuav::similarity_fcos/similarity-fcos_dinov2-s.py'\n"
        "assert 'site' in __import__('mmfsuav').__file__\n"
        'model = dict(views=4)'
    )
    model = '--model', 'custom.py', '--weights', 'similarity-fcos_dinov2-s_default.safetensors'
    job = survey / 'photos/00.png', '--examples', survey / 'examples.json', '--out', 'a.csv'
    options = dict(cwd=tmp_path, env=dict(os.environ, PYTHONPATH=str(tmp_path / 'site')))
    run_command('detect', *job, *model, '--report', 'a.html', **options)
    assert (tmp_path / 'a.csv').read_text().count('kind-') > 5


def read_model_index(name='model-index.yml'):
    index = yaml.safe_load((ROOT / name).read_text())
    imported = [model for path in index.get('Import', ()) for model in read_model_index(path)]
    return [*index.get('Models', ()), *imported]


def test_model_index_lists_every_bundled_weights_file():
    models = read_model_index()
    assert all((ROOT / model['Config']).is_file() for model in models)
    assert {ROOT / model['Weights'] for model in models} == set(ROOT.glob('mmfsuav/weights/*'))


@pytest.mark.parametrize(
    'entry',
    # `teach` loads only the backbone and neck of its initial weights.
    [entry for entry in read_model_index() if 'taught' not in entry['Config']],
    ids=lambda entry: entry['Name'],
)
def test_bundled_weights_load_strictly(entry):
    model = MODELS.build(Config.fromfile(ROOT / entry['Config']).model)
    model.load_state_dict(load_checkpoint(str(ROOT / entry['Weights']))['state_dict'], strict=True)
