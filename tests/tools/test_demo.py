import json

import pytest
from helpers import run_tool


@pytest.mark.slow
def test_demo_writes_visualization_and_expected_score(dinov2, tmp_path):
    run_tool('misc/demo.py', '--work-dir', tmp_path)
    mean_ap = json.loads((tmp_path / 'score.json').read_text())['mAP50']
    assert mean_ap == pytest.approx(0.932, abs=0.02)
    assert (tmp_path / 'demo.png').is_file()
