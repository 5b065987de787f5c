"""Label files for a 40x20 image with a `tip` at 10, 5, 30, 15, as each tool exports them."""

import csv
import io
import json
import zipfile

import numpy as np
from pycocotools import mask as coco_mask

TIP = ("tip", 0.25, 0.25, 0.75, 0.75)
YOLO = "0 0.5 0.5 0.5 0.5\n"
VOC = """<annotation><size><width>40</width><height>20</height></size><object><name>tip</name>
<bndbox><xmin>10</xmin><ymin>5</ymin><xmax>30</xmax><ymax>15</ymax></bndbox></object></annotation>"""
SIZE = {"original_width": 40, "original_height": 20}
RECTANGLE = {"x": 25, "y": 25, "width": 50, "height": 50, "rotation": 0}
REGION = RECTANGLE | {"rectanglelabels": ["tip"]}
UPLOAD_URL = "/data/upload/3/0a1b2c3d-a.png"
MASK = np.pad(np.ones((10, 20), np.uint8), ((5, 5), (10, 10)))
RLE = {"size": [20, 40], "counts": coco_mask.encode(np.asfortranarray(MASK))["counts"].decode()}


def make_cvat(shapes, name="a.png"):
    image = f'<image name="{name}" width="40" height="20">{shapes}</image>'
    return f"<annotations>{image}</annotations>"


def make_coco(file_name="a.png", **fields):
    annotation = {"id": 1, "image_id": 7, "category_id": 3, "bbox": [10, 5, 20, 10], **fields}
    content = {
        "images": [{"id": 7, "file_name": file_name, "width": 40, "height": 20}],
        "categories": [{"id": 0, "name": "tools"}, {"id": 3, "name": "tip"}],
        "annotations": [annotation],
    }
    return json.dumps(content)


def make_datumaro(**shape):
    item = {"id": "a", "annotations": [{"label_id": 0, **shape}], "image": {"size": [20, 40]}}
    return json.dumps({"categories": {"label": {"labels": [{"name": "tip"}]}}, "items": [item]})


def make_labelme(*shapes):
    shapes = [{"label": "tip", **shape} for shape in shapes]
    return json.dumps({"shapes": shapes, "imageWidth": 40, "imageHeight": 20})


def make_submission(*values, **fields):
    return {"result": [{"value": value, **SIZE} for value in values], **fields}


def make_tasks(*submissions, url=UPLOAD_URL, predictions=()):
    task = {"data": {"image": url}, "annotations": submissions, "predictions": predictions}
    return json.dumps([task])


def make_track(*keyframes):
    sequence = [RECTANGLE | keyframe for keyframe in keyframes]
    return {"framesCount": 6, "duration": 0.25, "labels": ["tip"], "sequence": sequence}


def make_label_studio_csv():
    buffer = io.StringIO()
    header = ["annotation_id", "annotator", "image", "label"]
    csv.writer(buffer).writerows([header, [1, 1, UPLOAD_URL, json.dumps([REGION | SIZE])]])
    return buffer.getvalue()


def make_ndjson(key, row):
    dataset = {"type": "dataset", "class_names": {"0": "tip"}}
    image = {"type": "image", "file": "a.png", "split": "train", "annotations": {key: [row]}}
    return f"{json.dumps(dataset)}\n{json.dumps(image)}\n"


def make_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("annotations.xml", "<annotations/>")
    return buffer.getvalue()


def encode_brush(mask):
    """Encode each pixel as one run of four equal channel values."""
    bits = f"{4 * mask.size:032b}{7:05b}" + 4 * "0010"
    bits += "".join(f"100011{255 * int(value):08b}" for value in mask.flat)
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


CVAT_BOX = '<box label="tip" xtl="10" ytl="5" xbr="30" ybr="15"/>'
CVAT_SHAPES = {
    "rotated box": '<box label="tip" xtl="15" ytl="0" xbr="25" ybr="20" rotation="90"/>',
    "polygon": '<polygon label="tip" points="10,5;30,8;20,15"/>',
    "rotated ellipse": '<ellipse label="tip" cx="20" cy="10" rx="5" ry="10" rotation="90"/>',
    "mask": '<mask label="tip" rle="0, 200" left="10" top="5" width="20" height="10"/>',
    "grouped polygons": '<polygon label="tip" group_id="1" points="10,5;12,8;11,9"/>'
    '<polygon label="tip" group_id="1" points="30,15;28,8;25,9"/>',
    "box, tag and points": CVAT_BOX + '<tag label="smoke"/><points label="tip" points="1,1"/>',
}
DATUMARO_SHAPES = {
    "rotated box": {"type": "bbox", "bbox": [15, 0, 10, 20], "attributes": {"rotation": 90}},
    "polygon": {"type": "polygon", "points": [10, 5, 30, 8, 20, 15]},
    "ellipse": {"type": "ellipse", "points": [10, 5, 30, 15]},
    "mask": {"type": "mask", "rle": RLE},
}
LABEL_STUDIO_REGIONS = {
    "rectangle": [REGION],
    "rotated rectangle": [REGION | {"x": 75, "width": 25, "height": 100, "rotation": 90}],
    "polygon": [{"points": [[25, 25], [75, 30], [50, 75]], "polygonlabels": ["tip"]}],
    "ellipse": [{"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "ellipselabels": ["tip"]}],
    "brush": [{"format": "rle", "rle": encode_brush(MASK), "brushlabels": ["tip"]}],
    "separate labels control": [RECTANGLE, RECTANGLE | {"labels": ["tip"]}],
}
YOLO_LINES = {
    "oriented box": "0 .5 .25 .75 .5 .5 .75 .25 .5",
    "pose": "0 .5 .5 .5 .5 .3 .3 2 .6 .6 1",
}
EXPORTS = {
    **{f"cvat {name}": {"job_7.xml": make_cvat(xml)} for name, xml in CVAT_SHAPES.items()},
    **{
        f"datumaro {name}": {"x.json": make_datumaro(**shape)}
        for name, shape in DATUMARO_SHAPES.items()
    },
    **{
        f"label studio {name}": {"x.json": make_tasks(make_submission(*values))}
        for name, values in LABEL_STUDIO_REGIONS.items()
    },
    **{f"yolo {name}": {"a.txt": line, "classes.txt": "tip"} for name, line in YOLO_LINES.items()},
    "cvat name without suffix": {"annotations.xml": make_cvat(CVAT_BOX, "a")},
    "cvat utf-16": {"annotations_val.xml": make_cvat(CVAT_BOX).encode("utf-16")},
    "cvat yolo without images": {"obj_train_data/a.txt": YOLO, "obj.names": "tip"},
    "cvat coco mask": {
        "x.json": make_coco(iscrowd=1, segmentation=RLE, attributes={"occluded": False})
    },
    "cvat coco rotated box": {
        "x.json": make_coco(bbox=[15, 0, 10, 20], segmentation=[], attributes={"rotation": 90.0})
    },
    "cvat coco rotated ellipse": {
        "x.json": make_coco(
            iscrowd=1, segmentation=RLE, attributes={"occluded": False, "rotation": 90.0}
        )
    },
    "cvat voc rotated box": {
        "a.xml": "<annotation><object><name>tip</name><bndbox><xmin>15</xmin><ymin>0</ymin>"
        "<xmax>25</xmax><ymax>20</ymax></bndbox><attributes><attribute><name>rotation</name>"
        "<value>90.0</value></attribute></attributes></object></annotation>"
    },
    "cvat labelme rotated box": {
        "a.xml": "<annotation><imagesize/><object><name>tip</name><type>bounding_box</type>"
        "<polygon><pt><x>15</x><y>0</y></pt><pt><x>25</x><y>20</y></pt></polygon>"
        "<attributes>rotation=90.0, track_id=1</attributes></object></annotation>"
    },
    "coco other attributes": {"x.json": make_coco(attributes=["wet"])},
    "coco utf-16": {"x.json": make_coco().encode("utf-16")},
    "coco converted image": {"x.json": make_coco("a.jpg")},
    "coco polygon only": {"x.json": make_coco(bbox=[], segmentation=[[10, 5, 30, 8, 20, 15]])},
    "coco mask only": {"x.json": make_coco(bbox=None, segmentation=RLE)},
    "coco panoptic": {
        "x.json": make_coco(segments_info=[{"category_id": 3, "bbox": [10, 5, 20, 10]}])
    },
    "coco beside panoptic": {
        "annotations/instances_default.json": make_coco(),
        "annotations/panoptic_default.json": make_coco(segments_info=[]),
    },
    "label studio cancelled": {
        "x.json": make_tasks(
            make_submission(REGION | {"x": 0}, was_cancelled=True),
            make_submission(REGION),
            url="/data/local-files/?d=day%201/a.png",
            predictions=[make_submission(REGION | {"y": 0})],
        )
    },
    "label studio json-min": {
        "x.json": json.dumps([{"image": UPLOAD_URL, "label": [REGION | SIZE], "annotation_id": 1}])
    },
    "label studio csv": {"project-1.csv": make_label_studio_csv()},
    "label studio coco": {"result.json": make_coco("images/3/0a1b2c3d__a.png")},
    "label studio yolo": {"labels/0a1b2c3d-a.txt": YOLO, "classes.txt": "tip"},
    "label studio voc": {"Annotations/0a1b2c3d-a.xml": VOC},
    "labelme rectangle": {
        "a.json": make_labelme({"shape_type": "rectangle", "points": [[30, 15], [10, 5]]})
    },
    "labelme grouped circles": {
        "json/a.json": make_labelme(
            {"shape_type": "circle", "points": [[15, 10], [15, 15]], "group_id": 0},
            {"shape_type": "circle", "points": [[25, 10], [28, 14]], "group_id": 0},
        )
    },
    "labelme xml": {
        "default/a.xml": "<annotation><imagesize><nrows>20</nrows><ncols>40</ncols></imagesize>"
        "<object><name>old</name><deleted>1</deleted></object><object><name>tip</name><polygon>"
        "<pt><x>10</x><y>5</y></pt><pt><x>30</x><y>15</y></pt></polygon></object></annotation>"
    },
    "create ml": {
        "a.json": '[{"image": "a.png", "annotations": [{"label": "tip", '
        '"coordinates": {"x": 20, "y": 10, "width": 20, "height": 10}}]}]'
    },
    "ndjson boxes": {"x.ndjson": make_ndjson("boxes", [0, 0.5, 0.5, 0.5, 0.5])},
    "ndjson pose": {"x.ndjson": make_ndjson("pose", [0, 0.5, 0.5, 0.5, 0.5, 0.1, 0.1])},
}
