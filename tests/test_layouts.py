"""Folders of labelled photos."""

import json
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco

import xaipaper as xp
from xaipaper.data.layouts import labelled_samples
from xaipaper.data.masks import read_mask
from xaipaper.data.splits import assign_splits, load_splits, source_photo

HEIGHT, WIDTH = 20, 32


def put(root, name, content=None):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_bytes(("\ufeff" + content.replace("\n", "\r\n")).encode())  # as Windows saves text
    else:
        Image.fromarray(np.full((HEIGHT, WIDTH, 3), 90, np.uint8) if content is None else content).save(path)


def corners(box):
    left, top, right, bottom = box
    return [left, top, right, top, right, bottom, left, bottom]


def filled(box):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


def write_coco(root, shapes, outline=lambda box: [corners(box)]):
    names = ["crack-brick", "crack", "plant", "Broken Brick", "brick"]
    content = {
        "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
        "images": [{"id": 7, "file_name": "mur é.JPG", "height": HEIGHT, "width": WIDTH}],
        "annotations": [
            {"image_id": 7, "category_id": names.index(name), "segmentation": outline(box)} for name, box in shapes
        ],
    }
    put(root, "train/mur é.JPG")
    put(root, "train/_annotations.coco.json", json.dumps(content, indent=1, ensure_ascii=False))


def packed_runs(box):
    runs = coco.encode(np.asfortranarray(filled(box), np.uint8))
    return runs | {"counts": runs["counts"].decode()}


def plain_runs(box):
    edges = np.flatnonzero(np.diff(filled(box).T.ravel(), prepend=False))
    return {"size": [HEIGHT, WIDTH], "counts": np.diff([0, *edges, HEIGHT * WIDTH]).tolist()}


def write_yolo(root, shapes):
    names = ["Broken Brick", "plant", "brick", "crack"]
    lines = [
        f"{names.index(name)} " + " ".join(map(str, np.divide(corners(box), [WIDTH, HEIGHT] * 4)))
        for name, box in shapes
    ]
    put(root, "train/images/a.png")
    put(root, "train/labels/a.txt", "\n".join([*lines, "", "2 0.5 0.5", ""]))
    put(root, "data.yaml", f"nc: 4\nnames: {names}\n")


def write_labelme(root, shapes):
    drawn = [{"label": name, "shape_type": "rectangle", "points": [box[2:], box[:2]]} for name, box in shapes]
    put(root, "a.1.tif")
    put(root, "a.1.json", json.dumps({"shapes": drawn, "imageHeight": HEIGHT, "imageWidth": WIDTH}))


WRITERS = {
    "COCO polygons": write_coco,
    "COCO packed runs": lambda root, shapes: write_coco(root, shapes, packed_runs),
    "COCO plain runs": lambda root, shapes: write_coco(root, shapes, plain_runs),
    "YOLO": write_yolo,
    "LabelMe": write_labelme,
}
boxes = st.tuples(st.integers(0, 15), st.integers(0, 9), st.integers(16, WIDTH), st.integers(10, HEIGHT))


@pytest.mark.parametrize("form", WRITERS)
@given(crack=boxes, brick=boxes, broken=boxes, plant=boxes)
def test_annotations_give_bricks_without_cracks(form, crack, brick, broken, plant):
    with tempfile.TemporaryDirectory() as name:
        WRITERS[form](Path(name), [("crack", crack), ("brick", brick), ("Broken Brick", broken), ("plant", plant)])
        (sample,) = labelled_samples(name)
        assert np.array_equal(sample.load()[1], (filled(brick) | filled(broken)) & ~filled(crack))
        assert np.array_equal(labelled_samples(name, ["Crack"])[0].load()[1], filled(crack))


@pytest.mark.parametrize(
    ("photo", "mask", "split"),
    [
        ("images/a.JPG", "masks/a.PNG", None),
        ("valid/img/a.tif", "valid/gt/a_mask.png", "val"),
        ("images/test/a.png", "annotations/test/a.png", "test"),
        ("x_224_images/a.png", "x_224_masks/a.png", None),
        ("traincrop/traincrop/a.jpg", "traincrop/traincrop/a.png", "train"),
        ("testdata/a.JPG", "testdata/a_mask.png", "test"),
        ("images/façade 1.png", unicodedata.normalize("NFD", "masks/façade 1.png"), None),
    ],
)
def test_masks_pair_by_name_among_stray_files(tmp_path, photo, mask, split):
    put(tmp_path, photo)
    put(tmp_path, mask, filled((1, 2, 20, 12)))
    for stray in ("Thumbs.db", "._a.jpg", "notes.txt", ".ipynb_checkpoints/a.jpg"):
        put((tmp_path / photo).parent, stray, "stray")
    (sample,) = labelled_samples(tmp_path)
    assert sample.split == split and np.array_equal(sample.load()[1], filled((1, 2, 20, 12)))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"masks/a.png": np.zeros((10, 16), bool)}, r"masks.a\.png is 16 x 10, but"),
        ({"masks/a.png": np.zeros((WIDTH, HEIGHT), bool)}, "rotated"),
        ({"masks/b.png": filled((0, 0, 9, 9))}, r"a\.png has no mask"),
        ({"labels/a.txt": "0 .1 .1 .5 .5 .1 .5"}, "no data.yaml"),
        ({"labels/a.txt": "0 .5 .5 .2 .2", "data.yaml": "names: [a]"}, "boxes, not polygons"),
        ({"labels/a.txt": "\n0 1 1 9 9 1 9", "data.yaml": "names: [a]"}, "line 2: coordinates"),
        ({"labels/a.txt": "0 0 0 1 1 0 1\n1 0 0 1 1 0 1", "data.yaml": "names: [a, b]"}, r"classes \['a', 'b'\]"),
        ({"coco.json": '{"images": [}'}, "coco.json"),
    ],
)
def test_faults_name_their_file(tmp_path, files, message):
    for name, content in {"images/a.png": None, **files}.items():
        put(tmp_path, name, content)
    with pytest.raises(xp.InputError, match=message):
        labelled_samples(tmp_path)[0].load()


def test_one_split_of_a_yolo_export_finds_its_class_names(tmp_path):
    write_yolo(tmp_path, [("brick", (0, 0, 20, 12))])
    assert np.array_equal(labelled_samples(tmp_path / "train")[0].load()[1], filled((0, 0, 20, 12)))


def test_leaked_and_misaligned_crack500_photos_are_left_out(tmp_path):
    names = {
        "traincrop": ["20160326_142327", "20160328_151056"],
        "valcrop": ["20160328_151057", "20160329_103807"],
        "testcrop": ["20160329_103807", "IMG_1"],
    }
    for stem in [*(f"{split}/{name}_1_1" for split in names for name in names[split]), "testdata/IMG_1"]:
        put(tmp_path, f"{stem}.jpg")
        put(tmp_path, f"{stem}.png", filled((0, 0, 9, 9)))
    splits = load_splits(tmp_path, 32)
    kept = [[source_photo(name) for name in split.names] for split in (splits.train, splits.val, splits.test)]
    assert kept == [["20160328_151056"], ["20160329_103807"], ["IMG_1"]] and splits.notes[0].startswith("3 CRACK500")


def test_real_polygons_match_their_reference_masks(real_data):
    samples = labelled_samples(real_data / "bricks")
    assert len(samples) == 16
    for sample in samples:
        ours, reference = sample.load()[1], read_mask(real_data / "bricks-reference/masks" / sample.path.name, [1, 2])
        assert (ours & reference).sum() / (ours | reference).sum() > 0.978


def test_patches_of_one_real_photo_stay_in_one_split(real_data):
    splits, _ = assign_splits(labelled_samples(real_data / "masonry-cracks"), real_data)
    assert sum(len({source_photo(sample.name) for sample in split}) for split in splits.values()) == 64
