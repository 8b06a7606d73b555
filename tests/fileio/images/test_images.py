import struct
import sys
import zlib

import cv2
import numpy as np
import pytest
from helpers import TRANSFORM, UTM, limit_file_size, write_geotiff
from PIL import Image

from mmfsuav.errors import InputError
from mmfsuav.fileio.images import ArrayRaster, open_image, read_image, read_image_size, write_png
from mmfsuav.structures import Box, Window
from mmfsuav.visualization.boxes import draw_boxes
from mmfsuav.visualization.pr_curves import plot_curves

BGR = cv2.resize(np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8), (120, 90))
ALPHA = np.where(np.arange(120) < 30, 0, 255).astype(np.uint8)[None].repeat(90, axis=0)
ARRAYS = {
    'gray': BGR[..., 0],
    'bgr': BGR,
    'bgra': np.dstack([BGR, ALPHA]),
    '12-bit': BGR.astype(np.uint16) * 16,
    'thermal': BGR[..., 0].astype(np.uint16) + 7000,
}


def to_planes(pixels):
    return pixels[..., ::-1].transpose(2, 0, 1)


@pytest.mark.parametrize('suffix', ['.png', '.TIF'])
@pytest.mark.parametrize('array_name', ARRAYS)
def test_file_and_array_give_same_pixels(tmp_path, array_name, suffix):
    path, array = tmp_path / f'航拍 é{suffix}', ArrayRaster(ARRAYS[array_name])
    path.write_bytes(cv2.imencode(suffix, ARRAYS[array_name])[1].tobytes())
    if array_name == 'bgra':  # OpenCV does not declare a TIFF's alpha
        Image.fromarray(ARRAYS[array_name][..., [2, 1, 0, 3]]).save(path)
    window = Window(20, 10, 70, 50)
    with open_image(path) as raster:
        np.testing.assert_array_equal(raster.read(window), array.read()[window.slices])
        np.testing.assert_array_equal(raster.read(shrink=7), array.read(shrink=7))
    assert np.ptp(array.read()) > 200


def test_read_with_shrink_averages_blocks_across_strips(monkeypatch):
    monkeypatch.setattr('mmfsuav.fileio.images.raster._STRIP_PIXELS', 1000)
    expected = BGR.reshape(30, 3, 40, 3, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(ArrayRaster(BGR).read(shrink=3), expected, atol=0.51)


@pytest.mark.parametrize('name', ['a.JPG', 'a.png', 'a.tif', 'DJI_0001.JPG'])
def test_open_image_applies_exif_orientation_and_reads_first_mpo_frame(tmp_path, name):
    exif, stored = Image.Exif(), Image.fromarray(np.rot90(BGR[..., ::-1]))
    exif[274] = 6
    options = dict(format='MPO', save_all=True, append_images=[Image.new('RGB', (9, 9))])
    stored.save(tmp_path / name, exif=exif, **(options if 'DJI' in name else {}))
    assert read_image_size(tmp_path / name) == (120, 90)
    assert np.abs(read_image(tmp_path / name).astype(int) - BGR).mean() < 8


def test_bands_are_selected_by_color_interpretation_or_argument(tmp_path):
    five_bands = np.concatenate([BGR.transpose(2, 0, 1), to_planes(255 - BGR)[:2]])
    colors = 'blue green red undefined undefined'
    np.testing.assert_array_equal(
        read_image(write_geotiff(tmp_path / 'a.tif', five_bands, kinds=colors)), BGR
    )
    untagged = write_geotiff(tmp_path / 'b.tif', five_bands)
    with pytest.raises(InputError, match=r'b.tif: has 5 bands.*--bands'):
        read_image(untagged)
    np.testing.assert_array_equal(open_image(untagged, (3, 2, 1)).read(), BGR)
    np.testing.assert_array_equal(ArrayRaster(five_bands.transpose(1, 2, 0), (3, 2, 1)).read(), BGR)
    with pytest.raises(InputError, match='requests band 6'):
        open_image(untagged, (6,)).read()
    cv2.imwrite(str(tmp_path / 'c.png'), BGR)
    np.testing.assert_array_equal(open_image(tmp_path / 'c.png', (1,)).read()[..., 0], BGR[..., 2])


@pytest.mark.parametrize('nodata', [-9999, np.nan])
def test_no_data_is_black_and_excluded_from_stretch(tmp_path, nodata):
    heights = np.where(ALPHA, BGR[..., 0] / 10 + 300, nodata).astype(np.float32)
    pixels = read_image(write_geotiff(tmp_path / 'a.tif', heights[None], nodata=nodata))
    assert pixels[:, :30].max() == 0
    assert pixels[:, 30:].std() > 30


def test_open_image_reads_cog_and_palette_tiffs(tmp_path):
    np.testing.assert_array_equal(
        read_image(write_geotiff(tmp_path / 'a.tif', to_planes(BGR), driver='COG')), BGR
    )
    indexed = Image.fromarray(BGR).quantize()
    indexed.save(tmp_path / 'b.tif')
    np.testing.assert_array_equal(read_image(tmp_path / 'b.tif')[..., ::-1], indexed.convert('RGB'))


@pytest.mark.parametrize('suffix', ['.jpg', '.png', '.tif'])
def test_truncated_file_raises(tmp_path, suffix):
    content = cv2.imencode(suffix, BGR)[1].tobytes()
    (tmp_path / f'a{suffix}').write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=f'a{suffix}: '):
        read_image(tmp_path / f'a{suffix}')


def test_oversized_image_raises_before_decoding(tmp_path):
    content = bytearray(cv2.imencode('.png', BGR)[1].tobytes())
    content[16:24] = struct.pack('>II', 40000, 40000)
    content[29:33] = struct.pack('>I', zlib.crc32(content[12:29]))
    (tmp_path / 'a.png').write_bytes(content)
    with pytest.raises(InputError, match='40000x40000 exceeds the limit'):
        open_image(tmp_path / 'a.png')


def test_vrt_with_tiff_suffix_raises(tmp_path):
    source = write_geotiff(tmp_path / 'other.tif', to_planes(BGR))
    band = f'<SimpleSource><SourceFilename>{source}</SourceFilename></SimpleSource>'
    (tmp_path / 'a.tif').write_text(
        f'<VRTDataset rasterXSize="9" rasterYSize="9">'
        f'<VRTRasterBand>{band}</VRTRasterBand></VRTDataset>'
    )
    with pytest.raises(InputError, match='cannot be read'):
        open_image(tmp_path / 'a.tif')


def test_missing_rasterio_error_names_the_extra(tmp_path, monkeypatch):
    path = write_geotiff(tmp_path / 'a.tif', to_planes(BGR))
    monkeypatch.setitem(sys.modules, 'rasterio', None)
    with pytest.raises(InputError, match=r"pip install '.\[geo\]'"):
        open_image(path)


@pytest.mark.parametrize('border_ratio', [0.01, 0.3, 3])
@pytest.mark.parametrize(
    ('fill', 'dtype'), [(-10000, 'f4'), (-3.4e38, 'f4'), (65535, 'u2'), (0, 'u2')]
)
def test_stretch_ignores_undeclared_fill_value(fill, dtype, border_ratio):
    scene = BGR.astype(dtype) * 8 + 7000
    padded = np.pad(scene, [(0, int(90 * border_ratio) + 1), (0, 0), (0, 0)], constant_values=fill)
    expected = ArrayRaster(scene).read()
    np.testing.assert_allclose(ArrayRaster(padded).read()[:90], expected, atol=1)


@pytest.mark.parametrize('size', [6, 14])
def test_stretch_preserves_contrast_of_scene_and_hot_spot(size):
    temperatures = BGR[..., 0] / 32 + 15
    temperatures[:size, :size] = np.linspace(150, 400, size)
    pixels = ArrayRaster(temperatures).read()[..., 0]
    assert pixels[size:].std() > 0.8 * ArrayRaster(temperatures[size:]).read().std()
    assert pixels[0, size - 1] > pixels[0, 0] >= pixels[size:].max()


def test_no_data_mask_combines_with_alpha_band(tmp_path):
    bands = np.stack([BGR[..., 0].astype(np.uint16) + 300, ALPHA.astype(np.uint16)])
    bands[0, :20] = 9999
    pixels = read_image(write_geotiff(tmp_path / 'a.tif', bands, kinds='gray alpha', nodata=9999))
    assert pixels[:20].max() == pixels[:, :30].max() == 0 < pixels[20:, 30:].std() - 30


def test_stretch_is_fitted_once_per_file(tmp_path, monkeypatch):
    path = write_geotiff(tmp_path / 'a.tif', to_planes(ARRAYS['12-bit']))
    expected = read_image(path)
    monkeypatch.setattr('mmfsuav.fileio.images.raster.ContrastStretch', None)
    np.testing.assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize('progressive', [0, 1])
@pytest.mark.parametrize('filler', [bytes(900), b'', b'\xff' * 900])
def test_corrupt_jpeg_raises_but_padded_jpeg_opens(tmp_path, capfd, filler, progressive):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    content = cv2.imencode('.jpg', pixels, [cv2.IMWRITE_JPEG_PROGRESSIVE, progressive])[1].tobytes()
    (tmp_path / 'a.jpg').write_bytes(content[:20_000] + filler + content[20_900:])
    with pytest.raises(InputError, match=r'a\.jpg: the image data is corrupt'):
        read_image(tmp_path / 'a.jpg')
    (tmp_path / 'b.jpg').write_bytes(content[:-2] + bytes(200) + content[-2:] + b'trailer')
    assert read_image(tmp_path / 'b.jpg').shape == pixels.shape
    assert not capfd.readouterr().err


@pytest.mark.parametrize('name', ['a.jp2', 'a.img', 'a.vrt', 'world.png', 'world.tif'])
def test_gdal_formats_open_with_georeference(tmp_path, name):
    rasterio, path = pytest.importorskip('rasterio'), tmp_path / 'Birds! #1' / name
    path.parent.mkdir()
    source = write_geotiff(path.with_name('source.tif'), to_planes(BGR))
    if 'world' in name:
        cv2.imwrite(str(path), BGR)
        a, b, c, d, e, f = TRANSFORM
        coefficients = a, d, b, e, c + (a + b) / 2, f + (d + e) / 2
        path.with_suffix('.pgw' if 'png' in name else '.tfw').write_text(
            '\n'.join(map(str, coefficients))
        )
        path.with_suffix('.prj').write_text(
            rasterio.CRS.from_string(UTM).to_wkt(version='WKT1_ESRI')
        )
    else:
        lossless = dict(QUALITY=100, REVERSIBLE='YES') if 'jp2' in name else {}
        pytest.importorskip('rasterio.shutil').copy(source, path, **lossless)
    with open_image(path) as raster, open_image(source) as reference:
        np.testing.assert_array_equal(raster.read(), BGR)
        corners = np.array([[0.0, 0], [120, 90]])
        map_points = (opened.georeference.to_map(corners, UTM) for opened in (raster, reference))
        np.testing.assert_allclose(*map_points, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    'names',
    [
        ('ORTHO.JPG', 'ORTHO.JGW', 'ORTHO.PRJ'),
        ('ortho.jpg', 'ortho.JGW', 'ortho.Prj'),
        ('Ortho.PNG', 'Ortho.wld', 'Ortho.PRJ'),
        ('ORTHO.TIF', 'ORTHO.TFW', 'ORTHO.PRJ'),
    ],
    ids='+'.join,
)
def test_open_image_reads_sidecars_in_any_letter_case(tmp_path, names):
    rasterio = pytest.importorskip('rasterio')
    image_path, world_path, prj_path = (tmp_path / name for name in names)
    cv2.imwrite(image_path, BGR)
    world_path.write_text('0.1\n0\n0\n-0.1\n500000.05\n999999.95\n')
    prj_path.write_text(rasterio.CRS.from_string(UTM).to_wkt())
    with open_image(image_path) as raster:
        point = raster.georeference.to_map(np.array([10.0, 20.0]), UTM)
    np.testing.assert_allclose(point, [500_001, 999_998], atol=1e-3, rtol=0)


@pytest.mark.parametrize('name', ['A.JPG.aux.xml', 'A.JPG.AUX.XML'])
def test_open_image_reads_aux_xml_sidecar_in_any_letter_case(tmp_path, name):
    wkt = pytest.importorskip('rasterio').CRS.from_string(UTM).to_wkt()
    cv2.imwrite(tmp_path / 'A.JPG', BGR)
    (tmp_path / name).write_text(
        f'<PAMDataset><SRS>{wkt}</SRS>'
        '<GeoTransform>500000, 0.1, 0, 1000000, 0, -0.1</GeoTransform></PAMDataset>'
    )
    point = open_image(tmp_path / 'A.JPG').georeference.to_map(np.array([10.0, 20.0]), UTM)
    np.testing.assert_allclose(point, [500_001, 999_998], atol=1e-3, rtol=0)


@pytest.mark.parametrize('max_bytes', [0, 100, 4096, 20_000])
def test_write_png_keeps_existing_file_when_disk_is_full(tmp_path, max_bytes):
    path = tmp_path / 'a.png'
    write_png(path, BGR)
    noise = np.random.default_rng(0).integers(0, 256, BGR.shape, np.uint8)
    with limit_file_size(max_bytes), pytest.raises((OSError, InputError), match='File too large'):
        write_png(path, noise)
    np.testing.assert_array_equal(read_image(path), BGR)
    assert list(tmp_path.iterdir()) == [path]


def test_vrt_with_non_local_source_raises(tmp_path):
    pytest.importorskip('rasterio')
    source = '<SourceFilename>/vsizip/absent.zip/a.tif</SourceFilename>'
    (tmp_path / 'a.vrt').write_text(
        f'<VRTDataset><SimpleSource>{source}</SimpleSource></VRTDataset>'
    )
    with pytest.raises(InputError, match='not a local file'):
        open_image(tmp_path / 'a.vrt')


@pytest.mark.parametrize('names', [('汽车', '飞机'), ('дом', 'лес'), ('소', '말')])
def test_non_latin_class_names_render_distinct_glyphs(tmp_path, names):
    def render_name(name):
        plot_curves({name: ([0, 1], [1, 0])}, tmp_path / 'a.png')
        image = draw_boxes(BGR, [Box(name, 0, 0, 9, 9)], [name])
        return image.tobytes(), (tmp_path / 'a.png').read_bytes()

    assert all(a != b for a, b in zip(*map(render_name, names), strict=True))
