import pytest
from helpers import run_tool

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures('real_data')
def test_reproduce_resumes_until_iteration_budget_and_writes_table(tmp_path):
    cfg_options = [
        'data.shots=1',
        'data.tile_size=192',
        'data.tile_overlap=0',
        f'data.tile_dir={tmp_path}/tiles',
        'train_dataloader.batch_size=1',
        'train_dataloader.num_workers=0',
        'test_dataloader.num_workers=0',
    ]
    flags = '--tables', 'siamese-fcos', '--test-images', 1, '--work-dir', tmp_path
    flags = *flags, '--cfg-options', *cfg_options

    def run_reproduce(*arguments, check=True):
        return run_tool('misc/reproduce.py', *arguments, *flags, check=check)

    run_reproduce('--iters', 4, '--pieces', 1, '--piece-minutes', 1e-9)
    assert 'not finished' in (tmp_path / 'tables.md').read_text()
    (checkpoint,) = tmp_path.glob('*/iter_*.pth')
    assert int(checkpoint.stem.removeprefix('iter_')) < 4

    run_reproduce('--iters', 4)
    header, _, row = (tmp_path / 'tables.md').read_text().splitlines()[-3:]
    assert '| mAP50 |' in header
    assert int(row.split('|')[2]) == 4
    assert 'used other settings' in run_reproduce('--minutes', 9, check=False).stderr
