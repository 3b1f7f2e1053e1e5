"""Images that are unlike the training data are read rightly, or warned about."""

import warnings

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont

import fewbits as fb
from bfv_runtime.formats.specs import core_of
from fiw.processing import InputSpec

NET, TEST = fb.pretrained("hcnn-mnist-2bit"), fb.sample_mnist().test.take(slice(60))
GREY = InputSpec((1, 8, 8), (0, 255), raw_type="uint8")
RAMP = np.arange(64).reshape(8, 8) * 4


def classes(images, folder, suffix="png"):
    for index, image in enumerate(images):
        image.save(folder / f"{index:03}.{suffix}")
    return NET(NET.quantize(fb.read_inputs(folder, NET.input))).argmax(1)


def photographed(pixels, rng):
    """Blue ink, off centre on paper that lies partly in shadow, with grain and a speck."""
    ink = Image.new("L", (640, 480))
    ink.paste(
        Image.fromarray(pixels).resize([rng.integers(150, 350)] * 2, Image.Resampling.BICUBIC),
        rng.integers(20, 120, 2).tolist(),
    )
    ImageDraw.Draw(ink).ellipse((600, 400, 606, 406), 255)
    paper = np.linspace(0.5, 1, 640)[:, None] * [235, 228, 210]
    photo = paper * (1 - np.asarray(ink)[:, :, None] / 255 * [0.8, 0.75, 0.4]) + rng.normal(0, 4, (480, 640, 1))
    return Image.fromarray(photo.clip(0, 255).astype(np.uint8))


def test_a_photographed_digit_is_inverted_cropped_and_centred(tmp_path):
    rng = np.random.default_rng(0)
    assert (classes([photographed(x[0], rng) for x in TEST.x], tmp_path, "jpg") == TEST.y).mean() >= 0.95


@pytest.mark.parametrize(("paper", "ink"), [("white", "black"), ("black", "white"), ((0, 0, 0, 0), "red")])
def test_a_digit_in_a_thin_line_is_read(tmp_path, paper, ink):
    images = [Image.new("RGBA", (300, 200), paper) for _ in range(10)]
    for digit, image in enumerate(images):
        layer = Image.new("L", image.size)
        ImageDraw.Draw(layer).text((20 * digit, 10), str(digit), 255, ImageFont.load_default(150))
        image.paste(ink, mask=layer.filter(ImageFilter.MinFilter(7)))
    assert (classes(images, tmp_path) == range(10)).sum() >= 9


def test_mnists_own_images_and_blank_ones_stay_as_they_are(tmp_path):
    classes(
        [*(Image.fromarray(x[0]) for x in TEST.x), Image.new("L", (90, 1), 200), Image.new("L", (50, 70), 255)],
        tmp_path,
    )
    assert (fb.read_inputs(tmp_path, NET.input) == [*TEST.x, 0 * TEST.x[0], 0 * TEST.x[0]]).all()


def test_the_look_travels_with_the_spec_and_changes_no_fingerprint(tmp_path):
    spec = fb.compile(NET).client_spec
    for each, look in (spec, "digit"), (core_of(spec), None):
        each.save(tmp_path / "spec")
        assert (fb.load_spec(tmp_path / "spec").input.look, fb.load_spec(tmp_path / "spec").plan_id) == (
            look,
            spec.plan_id,
        )
    assert (tmp_path / "spec").read_bytes()[24] == 1


def test_inverted_arrays_and_normalised_pixels_are_warned_about():
    imported = InputSpec((1, 28, 28), (0, 31), scale=255 / 31)
    with pytest.warns(fb.DataWarning, match="invert"):
        NET.quantize(255 - TEST.x)
    with pytest.warns(fb.DataWarning, match="from 0 to 1, and the network takes them from 0 to 255"):
        imported.quantize(TEST.x / 255)
    with warnings.catch_warnings(action="error"):
        for raw in TEST.x, 0 * TEST.x, 0 * TEST.x + 255, np.random.default_rng(0).integers(256, size=TEST.x.shape):
            assert NET.quantize(raw).shape == imported.quantize(raw.astype(float)).shape
    assert (imported.look_of(TEST.x), imported.look_of(255 - TEST.x)) == ("light on dark", "dark on light")


@pytest.mark.parametrize("bits", [8, 16])
def test_white_is_zero(tmp_path, bits):
    image = Image.fromarray((RAMP * (2**bits - 1) // 255).astype(f"uint{bits}"))
    image.save(tmp_path / "a.tif")
    raw, black_is_zero = (tmp_path / "a.tif").read_bytes(), b"\x06\x01\x03\x00\x01\x00\x00\x00\x01"
    (tmp_path / "a.tif").write_bytes(raw.replace(black_is_zero, black_is_zero[:-1] + b"\0"))
    assert (fb.read_inputs(tmp_path / "a.tif", GREY) == 255 - RAMP).all()


def test_twelve_bits_in_sixteen_are_warned_about(tmp_path):
    Image.fromarray((RAMP * 16).astype(np.uint16)).save(tmp_path / "a.png")
    with pytest.warns(fb.DataWarning, match="12-bit"):
        fb.read_inputs(tmp_path / "a.png", GREY)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (b"Exif\0\0junk", 0),
        (b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x02\0\x02\0\0\0a\0\0\0\0\0\0\0", 0),  # the orientation as text
        (b"Exif\0\0II*\0\x08\0\0\0\x02\0\x12\x01\x03\0\x01\0\0\0\x08\0\0\0\x1a\x01\x02\0\x02\0\0\0a\0\0\0\0\0\0\0", 1),
    ],
)
def test_a_bad_exif_tag_is_no_crash(tmp_path, exif, turns):
    Image.fromarray(RAMP.astype(np.uint8)).save(tmp_path / "a.png", exif=exif)
    assert (fb.read_inputs(tmp_path / "a.png", GREY) == np.rot90(RAMP, turns)).all()


@pytest.mark.parametrize(
    "spec",
    [InputSpec((8, 6), (0, 255)), InputSpec((8, 6, 1), (0, 255)), InputSpec((8, 6, 3), (0, 255), channels_last=True)],
)
def test_an_image_is_read_in_the_networks_layout(tmp_path, spec):
    pixels = np.random.default_rng(0).integers(256, size=spec.shape, dtype=np.uint8)
    Image.fromarray(pixels.squeeze()).save(tmp_path / "a.png")
    assert spec.quantize(fb.read_inputs(tmp_path / "a.png", spec)).tolist() == [pixels.tolist()]
