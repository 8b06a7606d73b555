import numpy as np
import pytest
from video_helpers import write_subtitles

from mmfsuav.errors import InputError
from mmfsuav.fileio.images.video_telemetry import has_telemetry, read_telemetry

NAN = np.nan
ENTRIES = {
    '<font size="28">FrameCnt: 1, DiffTime: 33ms\n2026-05-01 10:00:00.120\n[iso: 100] '
    '[focal_len: 120.00] [dzoom_ratio: 5.00], [latitude: -33.5] [longitude: -70.25] '
    '[rel_alt: 61.5 abs_alt: 700.1] [gb_yaw: -110.4 gb_pitch: -80 gb_roll: 0.5] </font>': (
        (-70.25, -33.5, 61.5, -110.4, -80, 0.5, 120)
    ),
    '[focal_len : 240] [dzoom_ratio: 20000, delta:0],[latitude : 48.5] [longitude : 8.25] '
    '[altitude: 530.1]': (8.25, 48.5, NAN, NAN, NAN, NAN, 48),
    'F/2.8, SS 200, ISO 100, EV 0, GPS (-82.5, 27.75, 14), D 2.80m, H 35.20m, H.S 1.00m/s': (
        (-82.5, 27.75, 35.2, NAN, NAN, NAN, NAN)
    ),
    'RTK (4.5, 52.25, 19), H 50.00m, F.PRY (1.0°, 2.0°, 3.0°), G.PRY (-90.0°, 0.0°, 12.5°)': (
        (4.5, 52.25, 50, 12.5, -90, 0, NAN)
    ),
    'HOME(1.0,2.0) 2026.05.01 10:00:00\nGPS(149.5,-20.25,16) BAROMETER:41.9': (
        (149.5, -20.25, 41.9, NAN, NAN, NAN, NAN)
    ),
    'GPS(36.5,-6.25,0.0M) BAROMETER:79.8M': (-6.25, 36.5, 79.8, NAN, NAN, NAN, NAN),
}


@pytest.mark.parametrize('entry', ENTRIES, ids=range(len(ENTRIES)))
@pytest.mark.parametrize('text_options', [{}, dict(encoding='utf-8-sig', newline='\r\n')])
def test_read_telemetry_parses_each_dialect(tmp_path, entry, text_options):
    entries = ['[latitude: 0.000000] [longitude: 0.000000]', entry]
    telemetry = read_telemetry(write_subtitles(tmp_path / 'a.srt', entries, **text_options))
    np.testing.assert_allclose(np.ravel(telemetry), [1, *ENTRIES[entry]])


@pytest.mark.parametrize(
    'content', [b'', b'\xff\0\1', b'1\n00:00:00,000 --> 00:00:01,000\nHello\n']
)
def test_read_telemetry_rejects_other_content(tmp_path, content):
    (path := tmp_path / 'a.SRT').write_bytes(content)
    assert has_telemetry(tmp_path / 'a.mp4')
    assert not has_telemetry(tmp_path / 'b.mp4')
    with pytest.raises(InputError, match=r'a\.SRT (has no entry|cannot be read)'):
        read_telemetry(path)
