from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import IntensityDetector, RedDetector, paint_boxes, write_geotiff
from survey_helpers import BOXES, PIXELS, list_corners, read_rows, run_survey
from video_helpers import draw_discs, encode_clip, encode_video, generate_ground, write_subtitles

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import load_examples, read_labels
from mmfsuav.fileio.images import Video, write_png
from mmfsuav.fileio.output_manifest import MANIFEST
from mmfsuav.survey.association_config import AssociationConfig
from mmfsuav.survey.runner import SurveyRunner

TILES_PER_IMAGE = 12


@pytest.fixture
def photos(tmp_path):
    for name in ('a.png', 'sub/b.png', 'sub/c.png'):
        write_png(tmp_path / 'photos' / name, PIXELS)
    return tmp_path / 'photos'


def test_run_skips_transparent_tiles(tmp_path):
    planes = np.concatenate([PIXELS.transpose(2, 0, 1), np.zeros((1, 300, 400), np.uint8)])
    path = write_geotiff(tmp_path / 'ortho.tif', planes, kinds='red green blue alpha')
    runner = SurveyRunner([path], [tmp_path / 'result.gpkg'], tmp_path / 'report.html')
    assert runner.run(detector := IntensityDetector()).counts() == {'car': 0}
    assert detector.calls == 0


@pytest.mark.parametrize(
    ('out', 'options', 'message'),
    [
        ('result.gpkg', {}, 'a.png: has no map position'),
        ('result.txt', {}, 'requires exactly one input video.*0 videos, 3 images'),
        ('result.csv', dict(lines=[(0, 0, 9, 9)]), 'require a video'),
        ('result.csv', dict(height=0), '--height must be above 0'),
        ('result.csv', dict(pitch=0), '--pitch must be within 35 degrees of -90'),
        ('result.csv', dict(fov=180), '--fov must be between'),
        ('result.csv', dict(link=False, fov=60), 'cannot be combined with --no-link'),
    ],
)
def test_runner_rejects_invalid_settings(photos, out, options, message):
    options = dict(link=True) | options
    with pytest.raises(InputError, match=message):
        SurveyRunner(
            [photos], [photos / out], association=AssociationConfig.from_options(**options)
        )


def test_run_resumes_only_with_the_same_settings_and_images(photos, tmp_path):
    runner = SurveyRunner([photos], [out := tmp_path / 'result.json'])
    expected = runner.run(IntensityDetector()).labels
    content = out.read_bytes()

    def interrupt_run():
        with pytest.raises(KeyboardInterrupt):
            runner.run(IntensityDetector(fail_after=17))
        with (tmp_path / '.result.json.unfinished').open('a') as file:
            file.write('\n["a truncated li')

    interrupt_run()
    assert out.read_bytes() == content
    assert runner.run(detector := IntensityDetector()).labels == expected
    assert detector.calls == 3 * TILES_PER_IMAGE - 17
    assert sorted(path.name for path in tmp_path.iterdir()) == [MANIFEST, 'photos', 'result.json']

    interrupt_run()
    runner.run(detector := IntensityDetector(tile=129))
    assert detector.calls == 3 * TILES_PER_IMAGE
    interrupt_run()
    write_png(photos / 'a.png', paint_boxes(BOXES[:1], 400, 300))
    assert list_corners(runner.run(IntensityDetector()).labels.images[0]) == BOXES[:1]


def test_run_refuses_an_output_that_another_run_holds(photos, tmp_path):
    out = [tmp_path / 'result.csv', tmp_path / 'result.json']
    log_path = tmp_path / '.result.csv.unfinished'

    class ConcurrentDetector(IntensityDetector):
        def predict_raster(self, raster, callback):
            detections, log = super().predict_raster(raster, callback), log_path.read_bytes()
            for path in out:
                with pytest.raises(InputError, match=f'{path.name}: another mmfsuav run'):
                    SurveyRunner([photos], [path]).run(IntensityDetector(tile=129))
            assert log_path.read_bytes() == log
            return detections

    for detector in ConcurrentDetector(), IntensityDetector(tile=129):
        assert SurveyRunner([photos], out).run(detector).counts() == {'car': 12}


def test_run_reports_unreadable_files_and_retries_only_them(photos, tmp_path):
    (photos / 'sub/b.png').write_bytes((photos / 'a.png').read_bytes()[:200])
    (photos / 'clip.mp4').write_text('corrupt')
    out = [tmp_path / 'result.csv']
    result = SurveyRunner([photos], out, show_dir=photos).run(IntensityDetector())
    assert [failure.split(':')[0][-5:] for failure in result.failures] == ['p.mp4', 'b.png']
    assert [list_corners(image) for image in result.labels.images] == [BOXES] * 2
    assert (photos / 'sub/c.png.boxes.jpg').is_file()
    write_png(photos / 'sub/b.png', PIXELS)
    result = SurveyRunner([photos], out).run(detector := IntensityDetector())
    assert (len(result.labels.images), detector.calls) == (3, TILES_PER_IMAGE)


def test_run_escapes_names_in_the_report(tmp_path):
    class_name, file_name = '=<b>"a",\n{{ 1 }}</script>', '@<i onload=x>.png'
    write_png(tmp_path / file_name, PIXELS)
    SurveyRunner([tmp_path], report=tmp_path / 'report.html').run(IntensityDetector(class_name))
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / 'report.html').read_text())
    assert {class_name, file_name} <= set(texts)
    assert not {'b', 'i'} & {tag for tag, _ in tags}
    assert {attributes['src'][:5] for _, attributes in tags if 'src' in attributes} == {'data:'}


def test_run_reports_reviewed_images(photos, tmp_path):
    runner = SurveyRunner([photos / 'a.png'], [out := tmp_path / 'result.json'])
    detector = IntensityDetector()
    assert runner.run(detector).notes == []
    detector.examples = load_examples(out)
    (note,) = runner.run(detector).notes
    assert '1 image treated as reviewed' in note


def test_run_processes_every_nth_frame_and_writes_an_annotated_video(tmp_path):
    ground = generate_ground(160, 120)
    frames = [draw_discs(ground, [(20 + 10 * index, 50)]) for index in range(10)]
    clip = encode_video(tmp_path / 'vidéo %d.avi', frames, 30, 'ffv1')
    out = [tmp_path / 'result.json', tmp_path / 'result.csv']
    result = SurveyRunner([clip], out, tmp_path / 'report.html', frame_step=3).run(RedDetector())
    assert not result.failures
    images = read_labels(out[0]).images
    assert [image.frame for image in images] == [0, 3, 6, 9]
    assert [image.boxes[0].x1 for image in images] == pytest.approx([8, 38, 68, 98], abs=1)
    assert [row['frame'] for row in read_rows(out[1])] == ['0', '3', '6', '9']
    with Video(result.written[-1]) as video:
        assert (video.frame_count, video.frame_rate, video.size) == (4, 10, (160, 120))

    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 5 // 8])
    result = SurveyRunner([clip], out).run(RedDetector())
    assert 'of 10 frames' in result.failures[0]
    assert 0 < len(result.labels.images) < 10


def test_run_writes_tracks_crossings_and_map_positions_of_a_video(tmp_path):
    pyogrio = pytest.importorskip('pyogrio')
    ground = generate_ground(160, 120)
    frames = [draw_discs(ground, [(30 + 10 * index, 60)]) for index in range(10)]
    clip = encode_clip(tmp_path / 'clip.mp4', frames)
    entry = '[focal_len: 24.00] [latitude: 50.0] [longitude: 10.0] [rel_alt: 40.0] '
    entry += '[gb_yaw: 0.0 gb_pitch: -90.0]'
    write_subtitles(tmp_path / 'clip.SRT', [entry] * 2)
    out = [tmp_path / f'result.{suffix}' for suffix in ('csv', 'txt', 'gpkg')]
    assert run_survey(clip, *out, lines=[(75, 0, 75, 120)]).counts() == {'disc': 1}
    assert [row['track_id'] for row in read_rows(tmp_path / 'result.crossings.csv')] == ['1']
    assert len(out[1].read_text().splitlines()) == 10
    assert [float(row['latitude']) for row in read_rows(out[0])] == pytest.approx([50] * 10)
    meta, _, shapes, _ = pyogrio.raw.read(out[2])
    assert [shape is not None for shape in shapes] == [True]
    assert {'frame', 'track_id'} <= set(meta['fields'])


def test_runner_follows_links_and_warns_of_skipped_files(photos, tmp_path, caplog):
    copy_raster = pytest.importorskip('rasterio.shutil').copy
    raster_path = write_geotiff(photos / 'a.tif', PIXELS.transpose(2, 0, 1))
    (tmp_path / 'card').mkdir()
    copy_raster(raster_path, tmp_path / 'card/d.jp2')
    copy_raster(raster_path, photos / 'mosaic.vrt')
    (photos / 'day2').symlink_to('../card')
    (photos / 'sub/loop').symlink_to('..')
    for name in ('._a.png', 'e.HEIC', 'labels.json'):
        (photos / name).write_text('?')
    names = [path.name for path in SurveyRunner([photos]).inputs]
    assert names == ['a.png', 'd.jp2', 'mosaic.vrt', 'b.png', 'c.png']
    assert '(1 .heic)' in caplog.text
    assert '1 images are part of' in caplog.text
