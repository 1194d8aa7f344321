"""GIS layers as labels."""

import json
import re
import socket

import numpy as np
import pytest
import shapely
from rasterio.transform import Affine
from rasterio.warp import transform_geom
from shapely.affinity import rotate
from shapely.geometry import shape

from rsdet_reference import InputError, read_dataset
from tests.reference.layers import as_shapes, on_the_map, write_geojson, write_layer, write_scene
from tests.reference.rasters import write_raster

BOXES = [[10, 20, 40, 50], [100, 120, 130, 140]]


@pytest.fixture
def scene(tmp_path):
    return write_scene(tmp_path / "scene.tif")


def boxes_of(data):
    return [sample.boxes.round().tolist() for sample in data.samples]


def names_of(data):
    return [data.class_names[label] for s in data.samples for label in s.labels.tolist()]


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
@pytest.mark.parametrize("crs", ["EPSG:32617", "EPSG:4326", "EPSG:3857"])
def test_one_layer_labels_all_scenes(tmp_path, scene, suffix, crs):
    write_scene(tmp_path / "east/scene.tif", left=200)
    write_scene(tmp_path / "unlabelled.tif", left=500)
    boxes = [BOXES[0], [180, 60, 225, 90], [300, 10, 320, 30], [900, 0, 910, 10]]
    species = ["chêne", "pin", "chêne", "pin"]
    write_layer(tmp_path / f"trees{suffix}", as_shapes(boxes, crs), crs, espèce=species)
    data = read_dataset(tmp_path, class_field="espèce")
    assert boxes_of(data) == [[BOXES[0], [180, 60, 200, 90]], [[0, 60, 25, 90], [100, 10, 120, 30]]]
    assert names_of(data) == ["chêne", "pin", "pin", "chêne"]
    assert [sample.corners for sample in data.samples] == [None, None]
    assert re.search("the data of any scene .1.*no feature lies on .1.: unlab", str(data.notes))


def test_odd_geometries(tmp_path, scene):
    texts = [
        "MULTIPOLYGON (((0 0, 9 0, 9 9, 0 0)), ((50 50, 60 50, 60 60, 50 50)))",
        "MULTIPOLYGON (((70 0, 80 0, 80 9, 70 9, 70 0)), ((80 0, 90 0, 90 9, 80 9, 80 0)))",
        "POLYGON ((20 20, 30 30, 30 20, 20 30, 20 20))",
        "POLYGON ((100 100, 110 100, 120 100, 100 100))",
        "POLYGON ((198 100, 218 100, 218 110, 198 110, 198 100))",
    ]
    shapes = [*shapely.force_3d(on_the_map(shapely.from_wkt(texts)), 7), shapely.Polygon(), None]
    for name in ("odd.gpkg", "odd.geojson"):
        (sample,) = read_dataset(scene, labels=write_layer(tmp_path / name, shapes)).samples
        whole = [[0, 0, 9, 9], [20, 20, 30, 30], [50, 50, 60, 60], [70, 0, 90, 9]]
        assert sorted(sample.objects.boxes.tolist()) == whole
        assert sample.difficult_objects.boxes.tolist() == [[198, 100, 200, 110]]


def test_a_polygon_keeps_its_rotation(tmp_path, scene):
    ship = rotate(shapely.box(60, 90, 140, 110), 30)
    write_layer(tmp_path / "ships.gpkg", on_the_map([ship], "EPSG:4326"), "EPSG:4326")
    (sample,) = read_dataset(scene).samples
    assert shapely.Polygon(sample.corners[0].tolist()).symmetric_difference(ship).area < 1


def test_points_need_a_size_in_metres(tmp_path, scene):
    write_layer(tmp_path / "seals.shp", on_the_map([shapely.Point(50, 60)]))
    with pytest.raises(InputError, match="--box-size"):
        read_dataset(scene)
    data = read_dataset(scene, box_size=10)
    assert (boxes_of(data), data.class_names) == ([[[40, 50, 60, 70]]], ["seals"])


@pytest.mark.parametrize(
    ("columns", "asked", "expected"),
    [
        ({"id": [1, 2], "note": ["old", "T2"]}, None, ["trees", "trees"]),
        ({"Class": ["a", "b"], "type": ["x", "y"]}, None, ["a", "b"]),
        ({"class_id": [7, 3]}, None, ["7", "3"]),
        ({"label": ["a", None]}, None, ["a", "a"]),
        ({"species": ["a", "b"], "type": ["x", "y"]}, "TYPE", ["x", "y"]),
        ({"species": ["a", "b"]}, "none", ["trees", "trees"]),
        ({"species": ["a", "b"], "type": ["x", "y"]}, None, "species or type .*--class-field"),
        ({"sighted_by": ["Ana", "Bo"], "species": ["a", "b"]}, None, ["a", "b"]),
        ({"tree_type": ["a", "b"]}, None, "tree_type could name .*--class-name"),
        ({"species": ["a", "b"]}, "kind", "no column 'kind'; it has species"),
    ],
)
def test_the_class_column(tmp_path, scene, columns, asked, expected):
    write_layer(tmp_path / "trees.gpkg", as_shapes(BOXES), **columns)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_dataset(scene, class_field=asked)
    else:
        assert names_of(read_dataset(scene, class_field=asked)) == expected


def test_a_layer_for_each_class_but_not_for_zones(tmp_path, scene):
    for name, box in zip(("cars", "ships"), BOXES, strict=True):
        file = write_layer(tmp_path / "all.gpkg", as_shapes([box]), layer=name)
    assert names_of(read_dataset(tmp_path)) == ["cars", "ships"]
    assert names_of(read_dataset(tmp_path, labels=f"{file}:ships")) == ["ships"]
    write_layer(file, as_shapes([[0, 0, 90, 90]]), layer="done")
    with pytest.raises(InputError, match=r"all\.gpkg:cars lie in those of .*:done"):
        read_dataset(tmp_path)
    assert names_of(read_dataset(tmp_path, areas=f"{file}:done")) == ["cars"]


def test_a_layer_with_a_scenes_name_labels_no_other_date(tmp_path):
    for name, box in zip(("may", "june"), BOXES, strict=True):
        write_scene(tmp_path / f"{name}.tif", [box])
        write_layer(tmp_path / f"{name}_cars.shp", as_shapes([box]))
    data = read_dataset(tmp_path)
    assert (boxes_of(data), data.class_names) == ([[BOXES[1]], [BOXES[0]]], ["cars"])


@pytest.mark.parametrize(
    "columns",
    [
        {"drawn_by": ["Ana", "Bo"] * 6},
        {"gridcode": [1, 2] * 6},
        {"label": [f"T{n}" for n in range(12)]},
    ],
)
def test_a_column_that_only_might_be_the_class_is_asked_about(tmp_path, scene, columns):
    write_layer(
        tmp_path / "a.gpkg", as_shapes([[n, 9, n + 9, 20] for n in range(0, 180, 15)]), **columns
    )
    with pytest.raises(InputError, match=f"{next(iter(columns))} could name the classes"):
        read_dataset(scene)
    assert read_dataset(scene, class_name="tree").class_names == ["tree"]


@pytest.mark.parametrize(
    ("scene", "layer"),
    [
        ("{}/ortho.tif", "{}/labels.gpkg"),
        ("images/{}.tif", "labels/cars_{}.shp"),
        ("{}/images/rgb.tif", "{}/vectors/all.geojson"),
    ],
)
@pytest.mark.parametrize(
    "dates", [("may", "june"), ("2026-01-02", "2026-02-01"), ("flight_2", "flight")]
)
def test_each_flight_has_the_objects_of_its_own_layer(tmp_path, scene, layer, dates):
    tmp_path /= f"survey {dates[0]}"
    for date, box in zip(dates, BOXES, strict=True):
        write_scene(tmp_path / scene.format(date), [box])
        write_layer(tmp_path / layer.format(date), as_shapes([box]), label=["car"])
    data = read_dataset(tmp_path)
    by_path = {data.name_of(sample): sample.boxes.tolist() for sample in data.samples}
    assert [by_path[scene.format(date)] for date in dates] == [[box] for box in BOXES]
    (tmp_path / layer.format(dates[1])).unlink()
    assert boxes_of(read_dataset(tmp_path)) == [[BOXES[0]]]


def test_flights_whose_layers_dont_name_them_are_asked_about(tmp_path):
    for scene, layer, box in zip("ab", ("may", "june"), BOXES, strict=True):
        write_scene(tmp_path / f"{scene}.tif", [box])
        write_layer(tmp_path / f"{layer}.gpkg", as_shapes([box]), label=["car"])
    with pytest.raises(InputError, match=r"lies on both .*a\.tif and .*b\.tif"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (["roofs_0", "roofs_1", "roofs_2"], ["roofs"]),
        (["img_0", "img_1", "img_2"], ["object"]),
        (["roofs_70", "roofs_71", "roofs_72"], None),
        (["west", "middle", "east"], None),
    ],
)
def test_the_names_of_a_layer_for_each_tile_are_no_classes(tmp_path, layers, expected):
    for n, name in enumerate(layers):
        write_scene(tmp_path / f"images/img_{n}.tif", left=180 * n)
        write_layer(tmp_path / f"{name}.shp", as_shapes([[180 * n + 50, 9, 180 * n + 90, 40]]))
    if expected:
        assert read_dataset(tmp_path).class_names == expected
    else:
        with pytest.raises(InputError, match=r"those of places.*--class-name"):
            read_dataset(tmp_path)
        assert read_dataset(tmp_path, class_field="none").class_names == sorted(layers)
    assert boxes_of(read_dataset(tmp_path, class_name="roof")) == [[[50, 9, 90, 40]]] * 3


def test_a_word_that_a_layer_happens_to_share_with_a_scene_changes_nothing(tmp_path):
    for n in range(3):
        write_scene(tmp_path / f"palm_farm_{n + 1}.tif", left=200 * n)
    for top, name in ((10, "palm"), (50, "dead_palm"), (90, "cars_v2")):
        boxes = [[200 * n + 50, top, 200 * n + 70, top + 20] for n in range(3)]
        write_layer(tmp_path / f"{name}.gpkg", as_shapes(boxes))
    assert sorted(names_of(read_dataset(tmp_path))) == sorted(["palm", "dead_palm", "cars_v2"] * 3)


def test_a_column_that_differs_only_between_the_tiles_is_asked_about(tmp_path):
    for n, kind in enumerate(["car", "truck", "car"]):
        write_scene(tmp_path / f"tile_{n}.tif", left=300 * n)
        write_layer(
            tmp_path / f"tile_{n}.shp",
            as_shapes(np.add(BOXES, [300 * n, 0] * 2)),
            vehicle=[kind] * 2,
        )
    with pytest.raises(InputError, match="vehicle could name the classes"):
        read_dataset(tmp_path)


def test_an_empty_layer_says_that_its_tile_has_no_objects(tmp_path):
    for n, boxes in enumerate([BOXES, []]):
        write_scene(tmp_path / f"img_{n}.tif", left=300 * n)
        write_geojson(tmp_path / f"roofs_{n}.geojson", boxes and as_shapes(boxes, "EPSG:4326"))
    assert boxes_of(read_dataset(tmp_path)) == [BOXES, []]


@pytest.mark.parametrize("fill", [0, np.nan])
def test_features_are_cut_to_the_data(tmp_path, fill):
    pixels = np.full((1, 200, 200), 50, "float32" if np.isnan(fill) else "uint8")
    pixels[..., 120:] = pixels[:, 25:28, 15:18] = fill  # a collar, and a speck within an object
    write_raster(tmp_path / "a.tif", pixels, nodata=None if np.isnan(fill) else fill)
    write_layer(tmp_path / "a.gpkg", as_shapes([*BOXES, [150, 10, 170, 30], [116, 60, 140, 80]]))
    (sample,) = read_dataset(tmp_path).samples
    assert sample.objects.boxes.tolist() == [BOXES[0], [100, 120, 120, 140]]
    assert sample.difficult_objects.boxes.tolist() == [[116, 60, 120, 80]]


def test_across_the_antimeridian(tmp_path):
    grid = Affine(10, 0, 828_000, 0, -10, 1_107_000)
    write_raster(tmp_path / "s.tif", np.ones((1, 200, 200), "u1"), crs="EPSG:32660", transform=grid)
    boxes = [[10, 10, 30, 30], [80, 50, 110, 70], [170, 10, 190, 30]]
    own = shapely.box(*(np.multiply(boxes, [10, -10] * 2) + [grid.c, grid.f] * 2).T)
    shapes = [shape(transform_geom("EPSG:32660", "EPSG:4326", polygon)) for polygon in own]
    assert shapes[1].geom_type == "MultiPolygon"
    write_geojson(tmp_path / "boats.geojson", shapes)
    assert sorted(boxes_of(read_dataset(tmp_path))[0]) == boxes


@pytest.mark.parametrize(
    ("true", "stated", "cause"),
    [
        ("EPSG:32617", "EPSG:4326", "can't be degrees"),
        ("EPSG:4326", "EPSG:32617", "look like degrees"),
        ("EPSG:32617", "EPSG:32618", "touches no scene.*EPSG:32618"),
    ],
)
def test_a_wrong_crs_is_named(tmp_path, scene, true, stated, cause):
    write_layer(tmp_path / "trees.gpkg", as_shapes(BOXES, true), stated)
    with pytest.raises(InputError, match=cause):
        read_dataset(tmp_path)


def test_a_shapefile_that_lacks_a_part(tmp_path, scene):
    file = write_layer(tmp_path / "trees.shp", as_shapes(BOXES))
    file.with_suffix(".prj").unlink()
    assert boxes_of(read_dataset(scene)) == [BOXES]
    file.with_suffix(".shx").unlink()
    with pytest.raises(InputError, match=r"needs its \.shx"):
        read_dataset(scene)


def test_no_layer_reaches_the_network(tmp_path, scene, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a"
        vrt = f'<OGRVRTLayer name="a"><SrcDataSource>{url}</SrcDataSource></OGRVRTLayer>'
        files = [tmp_path / f"a{suffix}" for suffix in (".geojson", ".gpkg", ".shp", ".vrt")]
        for file in files:
            file.write_text(f"<OGRVRTDataSource>{vrt}</OGRVRTDataSource>")
        for kind, field in (("link", "href"), ("name", "name")):
            crs = {"type": kind, "properties": {field: url}}
            files.append(write_geojson(tmp_path / f"{kind}.geojson", as_shapes(BOXES), crs=crs))
        for file in files:
            with pytest.raises(InputError, match=re.escape(file.name)):
                read_dataset(scene, labels=file)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_damaged_feature_is_named(tmp_path, scene):
    document = json.loads(write_geojson(tmp_path / "a.geojson", as_shapes(BOXES)).read_text())
    del document["features"][1]["geometry"]["coordinates"][0][1:]
    (tmp_path / "a.geojson").write_text(json.dumps(document))
    with pytest.raises(InputError, match="feature 2"):
        read_dataset(tmp_path)
