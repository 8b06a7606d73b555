"""`mmfsuav detect` in two processes, with the environment that srun or torchrun gives them."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mmfsuav.cli.main import main
from mmfsuav.fileio.images import read_image, write_png
from mmfsuav.survey.process_group import init_process_group

MODEL = '--model=ms-rpn_slim_hit-uav.py', '--weights=ms-rpn_slim_hit-uav.safetensors'
# The lowered limit makes a small image stand in for a large one, whose tiles are distributed.
PROGRAM = """import os, sys
from mmfsuav.cli.main import main
from mmfsuav.survey import file_detection
from mmfsuav.survey.resume_log import ResumeLog
file_detection._LARGE_IMAGE_PIXELS = 500**2
if os.environ.get('SLURM_PROCID') == '1':
    save = ResumeLog.save_tile_result
    ResumeLog.save_tile_result = lambda *arguments: (save(*arguments), os._exit(9))
main(sys.argv[1:])"""
# What a batch script usually exports: no RANK.
SLURM_VARIABLES = dict(
    SLURM_STEP_NUM_TASKS='2',
    SLURM_NTASKS='2',
    SLURM_NODELIST='localhost',
    MASTER_ADDR='127.0.0.1',
    WORLD_SIZE='2',
)


def test_init_process_group_runs_alone_in_an_interactive_slurm_shell(monkeypatch):
    for name, value in dict(SLURM_VARIABLES, SLURM_PROCID='0', SLURM_PTY_PORT='1').items():
        monkeypatch.setenv(name, value)
    with init_process_group('command') as group:
        assert (group.rank, group.world_size) == (0, 1)


@pytest.mark.slow
def test_two_processes_resume_after_a_kill_and_match_one_process(survey, tmp_path):
    photos = tmp_path / 'photos'
    scenes = [read_image(path) for path in sorted((survey / 'photos').glob('*.png'))]
    write_png(photos / 'large.png', np.hstack(scenes))
    for index, scene in enumerate(scenes):
        write_png(photos / f'{index}.png', scene)
    arguments = ['detect', str(photos), *MODEL, '--tile-size=256', '--score-thr=0.05']
    main([*arguments, f'--out={tmp_path}/one.json'])
    command = [sys.executable, '-c', PROGRAM, *arguments, f'--out={tmp_path}/two.json']

    with socket.create_server(('127.0.0.1', 0)) as server:
        port = server.getsockname()[1]
    environment = dict(os.environ, **SLURM_VARIABLES, MASTER_PORT=str(port))
    processes = [
        subprocess.Popen(
            command, env=dict(environment, SLURM_PROCID=rank), stderr=subprocess.DEVNULL
        )
        for rank in '01'
    ]
    try:
        assert [process.wait(300) for process in processes] == [1, 9]
    finally:
        for process in processes:
            process.kill()
    assert not (tmp_path / 'two.json').exists()

    torchrun = Path(sys.executable).with_name('torchrun')
    options = (
        '--nproc-per-node=2',
        '--master-addr=127.0.0.1',
        f'--master-port={port}',
        '--no-python',
    )
    resumed = subprocess.run([torchrun, *options, *command], capture_output=True, text=True)
    assert 'Continuing' in resumed.stderr
    assert resumed.stdout.count('Wrote') == 1
    one, two = (json.loads((tmp_path / f'{name}.json').read_text()) for name in ('one', 'two'))
    assert one['images'] == two['images']
    expected, actual = (
        [[item['image_id'], item['score'], *item['bbox']] for item in document['annotations']]
        for document in (one, two)
    )
    assert len(expected) > 10
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert not list(tmp_path.glob('.two*'))
