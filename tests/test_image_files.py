"""Photos and masks as people save them."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageDraw

import xaipaper as xp
from xaipaper.data.cracks import generate_crack
from xaipaper.data.images import read_image
from xaipaper.data.masks import read_mask

sizes = st.tuples(st.integers(2, 12), st.integers(2, 12))


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    buffer.seek(0)
    return buffer


def palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours)
    return image


def grey(mask, value=255):
    return Image.fromarray(mask.astype(np.uint8) * np.uint8(value))


MASK_FORMS = {
    "1 bit": Image.fromarray,
    "0/1": lambda mask: grey(mask, 1),
    "0/255": grey,
    "16 bit": lambda mask: Image.fromarray(mask.astype(np.uint16) * 65535),
    "dark red palette": lambda mask: palette(mask, [0, 0, 0, 128, 0, 0]),
    "reordered palette": lambda mask: palette(~mask, [255, 255, 255, 0, 0, 0]),
    "blue on black": lambda mask: Image.fromarray(mask[..., None] * np.uint8([0, 0, 200])),
    "opaque RGBA": lambda mask: grey(mask).convert("RGBA"),
    "black on a clear layer": lambda mask: Image.fromarray(mask[..., None] * np.uint8([0, 0, 0, 255])),
}


@pytest.mark.parametrize("form", MASK_FORMS)
@given(mask=arrays(bool, sizes), kind=st.sampled_from(["PNG", "TIFF"]))
def test_every_form_of_a_mask_reads_alike(form, mask, kind):
    mask[0, :2] = True, False
    found = read_mask(saved(MASK_FORMS[form](mask), kind))
    assert np.array_equal(found.view(np.uint8), mask)  # as bytes, since OpenCV gets it that way


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_jpeg_mask_is_cut_at_mid_range(mode):
    line = Image.new("L", (80, 80))
    ImageDraw.Draw(line).line((5, 10, 75, 50), 255, 3)
    assert np.array_equal(read_mask(saved(line.convert(mode), "JPEG", quality=75)), np.array(line) > 0)


def test_class_ids_and_ignore_labels_must_be_stated():
    labels = np.uint8([[0, 1, 255], [2, 1, 0]])
    for image in (Image.fromarray(labels), palette(labels, list(range(256)) * 3)):
        with pytest.raises(xp.InputError, match=r"\[0, 1, 2, 255\]"):
            read_mask(saved(image))
        assert np.array_equal(read_mask(saved(image), [1]), labels == 1)


@pytest.mark.parametrize("gain", [0.1, 1, 1.6])
def test_a_photo_is_no_mask(gain):
    photo = (generate_crack(0, 128).photo * float(gain)).clip(0, 255).astype(np.uint8)
    with pytest.raises(xp.InputError):
        read_mask(saved(Image.fromarray(photo)))


@given(
    photo=arrays(np.uint8, sizes.map(lambda size: (*size, 3))),
    form=st.sampled_from(["RGBA PNG", "RGB TIFF", "CMYK TIFF", "RGB BMP"]),
)
def test_colour_forms_read_alike(photo, form):
    mode, kind = form.split()
    assert np.array_equal(read_image(saved(Image.fromarray(photo).convert(mode), kind)), photo)


@given(photo=arrays(np.uint8, sizes), kind=st.sampled_from(["PNG", "TIFF"]))
def test_grey_forms_read_alike(photo, kind):
    plain = Image.fromarray(photo)
    for image in (plain, plain.convert("P"), plain.convert("LA"), Image.fromarray(photo.astype(np.uint16) * 257)):
        assert (read_image(saved(image, kind)) == photo[..., None]).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_exif_rotation_puts_the_marked_corner_right(kind):
    stored, exif = np.zeros((32, 32), bool), Image.Exif()
    stored[:8, :8], exif[0x0112] = True, 6
    assert np.array_equal(read_image(saved(grey(stored), kind, exif=exif))[..., 0] > 127, np.rot90(stored, -1))
    assert np.array_equal(read_mask(saved(grey(stored), kind, exif=exif)), np.rot90(stored, -1))


def test_oversized_and_broken_files_are_named(tmp_path):
    Image.new("1", (15000, 14000)).save(tmp_path / "huge.png")
    whole = saved(Image.fromarray(generate_crack(0, 128).photo), "JPEG").read()
    (tmp_path / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    for name, cause in [("huge.png", "200 megapixels"), ("cut.jpg", "truncated"), ("absent.png", "No such file")]:
        with pytest.raises(xp.InputError, match=f"{name}.*{cause}"):
            read_image(tmp_path / name)
