"""Image files as people save them."""

import struct
import warnings
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile

from pfs_lib.data.preparation import prepare

SIZE = (16, 24)
RAMP = np.linspace(0, 255, 16 * 24).round().astype(np.uint8).reshape(SIZE)
COLOUR = np.dstack([RAMP, RAMP[::-1], np.full(SIZE, 60, np.uint8)])
STROKE = np.pad(np.full((8, 8), 255, np.uint8), ((4, 4), (8, 8)))


def read_images(paths, size):
    return prepare(paths, size, "stretch")[0]


@pytest.fixture
def save(tmp_path):
    def save(name, image, **options):
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(tmp_path / name, **options)
        return tmp_path / name

    return save


def assert_close(actual, expected, levels=0):
    assert actual.dtype == np.uint8
    assert actual.shape == np.shape(expected)
    assert np.abs(actual.astype(int) - expected).max() <= levels


def test_grey_is_grey_however_it_is_stored_until_one_file_has_colour(save):
    paths = [save(f"{mode}.png", Image.fromarray(RAMP).convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")]
    assert_close(read_images(paths, SIZE), [RAMP] * 5)
    assert_close(read_images([*paths, save("colour.png", COLOUR)], SIZE), [np.dstack([RAMP] * 3)] * 5 + [COLOUR])


@pytest.mark.parametrize("mode", ["1", "P"])
def test_thin_lines_survive_shrinking(save, mode):
    stripes = np.tile(np.uint8([0, 255]), (160, 120))
    assert_close(read_images([save("a.png", Image.fromarray(stripes).convert(mode))], SIZE)[0], np.full(SIZE, 127), 8)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("16-bit.png", RAMP.astype(np.uint16) * 257),
        ("16-bit.pgm", RAMP.astype(np.uint16) * 257),
        ("big-endian.tif", (RAMP.astype(int) * 257).astype(">u2")),
        ("12-bit.png", (RAMP / 255 * 4095).astype(np.uint16)),
        ("8-bit-in-16.tif", RAMP.astype(np.uint16)),
        ("signed.tif", RAMP.astype(np.int32) * 8 - 1000),
        ("unit.tif", np.float32(RAMP / 255)),
        ("overshot.tif", np.float32(RAMP / 250)),
        ("levels.tif", np.float32(RAMP)),
        ("standardised.tif", np.float32(RAMP / 50 - 2)),
    ],
)
def test_deep_files_match_their_8_bit_twin(save, name, values):
    assert_close(read_images([save(name, values)], SIZE)[0], RAMP, 2)


def test_deep_files_share_a_scale_so_a_dim_one_stays_dim(save):
    bright, dim = (save(f"{level}.png", np.full(SIZE, level * 257, np.uint16)) for level in (128, 10))
    unit, plain = save("unit.tif", np.full(SIZE, 0.2, np.float32)), save("plain.png", np.full(SIZE, 7, np.uint8))
    assert read_images([bright, dim, unit, plain], (4, 4))[:, 0, 0].tolist() == [128, 10, 51, 7]


def test_faint_images_keep_their_levels(save):
    assert_close(read_images([save("faint.png", 100 + STROKE // 50)], SIZE)[0], 100 + STROKE // 50)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (3, np.rot90(COLOUR, 2)),
        (6, np.rot90(COLOUR)),
        (8, np.rot90(COLOUR, -1)),
        (2, COLOUR[:, ::-1]),
        (4, COLOUR[::-1]),
        (5, COLOUR.swapaxes(0, 1)),
        (7, COLOUR[::-1, ::-1].swapaxes(0, 1)),
    ],
)
def test_exif_rotation_is_undone(save, suffix, orientation, stored):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {"jpg": {"quality": 100, "subsampling": 0}, "webp": {"lossless": True}}.get(suffix, {})
    assert_close(read_images([save(f"photo.{suffix}", stored, exif=exif, **options)], SIZE)[0], COLOUR, 4)


@pytest.mark.parametrize(("ink", "background"), [(0, 255), (120, 255), (255, 0)])
@pytest.mark.parametrize("size", [SIZE, (7, 11)])
def test_a_drawing_is_visible_and_hidden_colours_make_no_edges(save, ink, background, size):
    hidden = np.random.default_rng(0).integers(256, size=(*SIZE, 3), dtype=np.uint8)
    drawing = save("drawing.png", np.dstack([np.where(STROKE[..., None], np.uint8(ink), hidden), STROKE]))
    flat = save("flat.png", np.where(STROKE, ink, background).astype(np.uint8))
    actual, expected = read_images([drawing, flat], size)
    assert_close(actual, expected)


def test_half_transparent_colour_blends_with_white(save):
    path = save("a.png", Image.new("RGBA", (4, 4), (255, 0, 0, 128)))
    assert read_images([path], (1, 1)).ravel().tolist() == [255, 127, 127]


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_palette_with_a_transparent_entry(save, suffix):
    image = Image.fromarray(STROKE // 255)
    image.putpalette([0, 255, 0, 200, 0, 0])
    path = save(f"a.{suffix}", image, transparency=0)
    assert_close(read_images([path], SIZE)[0], np.where(STROKE[..., None], [200, 0, 0], 255))


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk(save, suffix):
    path = save(f"a.{suffix}", Image.new("CMYK", (8, 8), (255, 0, 0, 55)))
    assert_close(read_images([path], (1, 1)).ravel(), [0, 200, 200], 2)


def test_photos_are_decoded_small_and_in_order(save, monkeypatch):
    photo = np.array(Image.fromarray(COLOUR).resize((1600, 1200)))
    paths = [save(f"{n}.jpg", photo // n, quality=95) for n in (1, 2, 3)]
    decoded_sizes, allocate = [], ImageFile.ImageFile.load_prepare
    monkeypatch.setattr(
        ImageFile.ImageFile, "load_prepare", lambda image: (decoded_sizes.append(image.size), allocate(image))
    )
    assert_close(read_images(paths, SIZE), [COLOUR // n for n in (1, 2, 3)], 5)
    assert set(decoded_sizes) == {(200, 150)}


@pytest.mark.parametrize("side", [9000, 10_000, 50_000])
def test_the_pixel_limit_is_enforced_from_the_header(save, side):
    path = save("huge.png", RAMP)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">2I", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match=r"huge\.png.*80,000,000 pixels"):
        read_images([path], SIZE)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_truncated_file_is_named(save, suffix, share):
    path = save(f"broken.{suffix}", np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"Cannot read .*broken\.{suffix}"):
        read_images([save("fine.png", RAMP), path], SIZE)


def test_nan_and_stacks_are_refused(save):
    with pytest.raises(ValueError, match=r"holes\.tif.*NaN"):
        read_images([save("holes.tif", np.float32([[0, np.nan]]))], SIZE)
    with pytest.raises(ValueError, match=r"stack\.tif.*several pages"):
        read_images([save("stack.tif", RAMP, save_all=True, append_images=[Image.fromarray(STROKE)])], SIZE)


@pytest.mark.parametrize("size", [32, (32,), (0, 32), (32.0, 32), (32, 32, 3)])
def test_a_bad_size_is_explained(save, size):
    with pytest.raises(ValueError, match=r"\(height, width\)"):
        read_images([save("a.png", RAMP)], size)


@pytest.mark.parametrize(("scale", "dtype", "odd"), [(4095, np.uint16, 65535), (1, np.float32, -9999)])
@pytest.mark.parametrize(("n_files", "spoilt"), [(2, np.s_[0, 0]), (8, np.s_[:])])
def test_an_odd_value_in_one_file_changes_no_other(save, scale, dtype, odd, n_files, spoilt):
    values = (RAMP / 255 * scale).astype(dtype)
    paths = [save(f"{n}.tif", values) for n in range(n_files)]
    values[spoilt] = odd
    assert_close(read_images([*paths, save("odd.tif", values)], SIZE)[:-1], [RAMP] * n_files)


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
@pytest.mark.parametrize("top", [4095, 65535])
def test_deep_colour(tmp_path, suffix, top):
    cv2.imwrite(tmp_path / f"a.{suffix}", (COLOUR[..., ::-1] / 255 * top).astype(np.uint16))
    assert_close(read_images([tmp_path / f"a.{suffix}"], SIZE)[0], COLOUR)


def write_tiff(path, values, white_is_zero):
    tags = {256: SIZE[1], 257: SIZE[0], 258: 8 * values.itemsize, 259: 1, 262: int(not white_is_zero), 273: 8}
    tags |= {277: 1, 278: SIZE[0], 279: values.nbytes, 339: "uif".index(values.dtype.kind) + 1}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + values.nbytes)
    path.write_bytes(start + values.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4))
    return path


@pytest.mark.parametrize("white_is_zero", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i1", "i2", "i4", "f2", "f4", "f8"])
def test_every_tiff_sample_type_is_read_right_or_refused(tmp_path, dtype, white_is_zero):
    low, high = (0, 1) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    path = write_tiff(tmp_path / "a.tif", (low + RAMP / 255 * (high - low)).astype(dtype), white_is_zero)
    if dtype in ("u1", "u2") or not (white_is_zero or dtype in ("f2", "f8")):
        assert_close(read_images([path], SIZE)[0], 255 - RAMP if white_is_zero else RAMP, 2)
    else:
        with pytest.raises(ValueError, match=r"a\.tif"):
            read_images([path], SIZE)


@pytest.mark.parametrize(("inks", "background"), [((215, 220), 0), ((0, 100), 255), ((0, 255), 128)])
def test_drawings_share_a_background_on_which_all_show(save, inks, background):
    paths = [save(f"{ink}.png", np.dstack([np.full(SIZE, ink, np.uint8), STROKE])) for ink in inks]
    assert read_images(paths, SIZE)[:, 0, 0].tolist() == [background] * 2


def test_faulty_metadata_is_no_obstacle(save):
    entries = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    paths = [save("a.jpg", np.rot90(RAMP), exif=exif, quality=100), save("a.png", RAMP, exif=b"junk and more junk")]
    assert_close(read_images(paths, SIZE), [RAMP] * 2, 2)


def test_a_size_beyond_memory_is_refused_before_any_file_is_opened(tmp_path):
    with pytest.raises(ValueError, match=r"1,800 images of 4000×4000.*8 GiB"):
        read_images([tmp_path / "absent.png"] * 1800, (4000, 4000))


def test_images_are_cropped_unless_their_shapes_differ_widely():
    alike, unlike = ([np.zeros(shape, np.uint8) for shape in (first, (30, 40))] for first in ((30, 50), (90, 20)))
    assert [prepare(images, (30, 40), None)[1].framing for images in (alike, unlike)] == ["crop", "pad"]
