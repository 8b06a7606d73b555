import sqlite3
from contextlib import closing

import pytest
from helpers import (
    IntensityDetector,
    limit_file_size,
    make_box_polygon,
    paint_boxes,
    write_geotiff,
    write_layer,
)

from mmfsuav.errors import InputError
from mmfsuav.fileio.annotations import read_labels
from mmfsuav.fileio.results.writers import check_result_path, write_result
from mmfsuav.survey.runner import SurveyRunner

pytest.importorskip('pyogrio')
BOXES = [(0, 0, 20, 10), (90, 90, 130, 125)]


@pytest.fixture
def ortho(tmp_path):
    planes = paint_boxes(BOXES, 200, 150).transpose(2, 0, 1)
    return write_geotiff(tmp_path / 'ortho.tif', planes, transform=(1, 0, 5e5, 0, -1, 5e6))


def run_query(path, query):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(query).fetchall()


@pytest.mark.parametrize('has_layers', [False, True])
def test_write_layers_keeps_other_tables(ortho, has_layers):
    path = ortho.with_name('site.gpkg')
    for name in ('detections', 'detections_2024') * has_layers:
        write_layer(path, [make_box_polygon(BOXES[0])], layer=name)
    options = dict(APPEND_SUBDATASET='YES') if has_layers else {}
    pytest.importorskip('rasterio.shutil').copy(ortho, path, RASTER_TABLE='ortho', **options)
    other_tables = ['ortho', *['detections_2024'] * has_layers]
    expected = [run_query(path, f'SELECT * FROM {name}') for name in other_tables]
    with pytest.raises(InputError, match='--overwrite'):
        SurveyRunner([ortho], [path])
    SurveyRunner([ortho], [path], overwrite=True).run(IntensityDetector())
    run_query(
        path, 'CREATE TABLE layer_styles AS SELECT CAST(1 AS INT)'
    )  # as when QGIS saves a style
    SurveyRunner([ortho], [path]).run(IntensityDetector('van'))
    assert [run_query(path, f'SELECT * FROM {name}') for name in other_tables] == expected
    assert run_query(path, 'SELECT class FROM detections, layer_styles') == [('van',)] * 2


def test_write_layers_uses_write_ahead_log_of_open_file(ortho):
    path = ortho.with_name('r.gpkg')
    SurveyRunner([ortho], [path]).run(IntensityDetector())
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute('PRAGMA journal_mode = WAL')
        SurveyRunner([ortho], [path])
        connection.execute('DELETE FROM detections WHERE fid = 1')
        with pytest.raises(InputError, match='has been changed since'):
            SurveyRunner([ortho], [path])
        SurveyRunner([ortho], [path], overwrite=True).run(IntensityDetector('van'))
        assert connection.execute('SELECT class FROM detections').fetchall() == [('van',)] * 2
    assert read_labels(path).counts() == {'van': 2}


@pytest.mark.filterwarnings('ignore::RuntimeWarning')  # GDAL's warnings about failed writes
@pytest.mark.parametrize('exists', [False, True])
def test_write_layers_on_full_disk_is_complete_or_changes_nothing(ortho, exists):
    small_result = SurveyRunner([ortho]).run(IntensityDetector())
    (image,) = small_result.labels.images
    annotations = small_result.labels._replace(images=[image._replace(boxes=image.boxes * 200)])
    large_result = small_result._replace(labels=annotations, objects=annotations)
    write_result(reference_path := ortho.with_name('reference.gpkg'), large_result)
    outcomes = set()
    for max_bytes in range(20_000, reference_path.stat().st_size + 40_000, 4096):
        path = ortho.with_name(f'{max_bytes}.gpkg')
        if exists:
            write_result(path, small_result)
        try:
            with limit_file_size(max_bytes):
                write_result(path, large_result)
        except OSError as error:
            outcomes.add('named' if path.name in str(error) else 'unnamed')
            assert read_labels(path).counts() == {'car': 2} if exists else not path.exists()
        else:
            outcomes.add('written')
            result = read_labels(path)
            assert result.counts() == {'car': 400}
            assert result.result_info.score_thresholds == {'car': 0.5}
            assert run_query(path, 'SELECT count(*) FROM rtree_detections_geom') == [(400,)]
        check_result_path(path, [], overwrite=False)
    assert outcomes == {'named', 'written'}
