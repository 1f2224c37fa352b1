import numpy as np
import pytest

POINTS = [[0.5, -1.25, 3.0], [665187.522077, 5648349.895035, 0.001], [-7.5, 8.25, 9.75]]


def table(row, top="", bottom="", decimal="."):
    rows = (
        row.format(*(str(v).replace(".", decimal) for v in p), i=i) for i, p in enumerate(POINTS)
    )
    return top + "\n".join(rows) + bottom


TABLES = {
    "spaces": table("  {}   {} {} "),
    "tabs, CRLF": table("{}\t{}\t{}\r"),
    "commas and spaces": table("{}, {}, {}"),
    "decimal commas": table("{};{};{}", decimal=","),
    "decimal commas, tabs": table("{}\t{}\t{}", decimal=","),
    "decimal commas, spaces": table("{} {} {}", decimal=","),
    "quoted decimal commas": table('"{}","{}","{}"', decimal=","),
    "byte-order mark": table("{},{},{}", "\ufeff"),
    "header": table("{},{},{}", '"X (m)","Y (m)","Z (m)"\n'),
    "reordered": table("1;{2};{0};{1}", "Intensity;Z;X;Y\n"),
    "normals first": table("0 0 1 {} {} {}", "# nx ny nz x y z\n"),
    "CloudCompare": table("{} {} {} 1 2 3", "//X Y Z R G B\n3\n"),
    "title": table("{},{},{}", "Scan of 2 chairs,,\n,,\nx,y,z\n"),
    "title with numbers": table("{} {} {}", "Scanned 2024 01 02 at 9\n"),
    "count": table("{} {} {} 10 66 50 83", "3\n"),
    "index": table("{i} {} {} {}"),
    "pandas index": table("{i},{},{},{}", ",x,y,z\n"),
    "pandas unnamed": table("{i},{},{},{}", ",0,1,2\n"),
    "R row names": table('"{i}" {} {} {}', '"x" "y" "z"\n'),
    "named points": table("P{i};{};{};{};corner of wall"),
    "colours": table("{},{},{},255,0,0"),
    "empty rows": table("{};{};{};\n;;;\n", "\n\n", "\n \n"),
    "comments": table("{} {} {} # seen", "# one\n"),
    "a mark after each row": table("{} {} {},"),
    "DOS ending": table("{} {} {}", bottom="\n\x1a"),
    "Latin-1 title": table("{} {} {}", "Höhe\n").encode("latin-1"),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_as_people_save_it_gives_the_clean_points(read, name):
    shape = read("cloud.CSV", TABLES[name])
    assert shape.vertices.tolist() == POINTS
    assert shape.faces is None
    assert (shape.normals is None) == (name != "normals first")


def rows(values, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in values)


def test_cloudcompare_asc(read):
    assert read("a.asc", table("{},{},{}", "//X,Y,Z\n")).vertices.tolist() == POINTS


@pytest.mark.parametrize("width", [3, 150, 200, 260])
@pytest.mark.parametrize("first", [0, 1, 40])
def test_the_x_of_a_raster_is_no_row_number(read, width, first):
    raster = [[first + x, y, x * y / 4, 77] for y in range(3) for x in range(width)]
    assert read("a.xyz", rows(raster)).vertices.tolist() == [row[:3] for row in raster]


def test_a_long_raster_with_row_numbers_loses_them(read):
    raster = [[x, y + 0.5, 2.5] for x in range(2) for y in range(260)]
    numbered = rows([index, *row] for index, row in enumerate(raster))
    assert read("a.xyz", numbered).vertices.tolist() == raster


@pytest.mark.parametrize("counts", [(2, 1), (1, 0, 2), (300, 5)])
def test_each_scan_of_a_pts_follows_its_own_count(read, counts):
    scans = np.split(np.random.default_rng(0).random((sum(counts), 3)), np.cumsum(counts)[:-1])
    text = "".join(f"{len(scan)}\n" + rows([*p, -900, 1, 2, 3] for p in scan) for scan in scans)
    np.testing.assert_array_equal(read("a.pts", text).vertices, np.concatenate(scans))


@pytest.mark.parametrize(
    ("text", "has_normals"),
    [
        (table("{} {} {} 0 0.6 -0.8"), True),
        (table("{i},{},{},{},0,0.6,-0.8,7"), True),
        (table("{} {} {} 9 80 255 0 0.6 -0.8"), True),
        (table("{};{};{};0;0,6;-0,8;wall", decimal=","), True),
        (table("-4,0,3,{},{},{}", "Normal Z,normal_x,Ny,x,y,z\n"), True),
        (table("{} {} {} 0 0.6 0.8", "x y z red green blue\n"), False),
        (table("{} {} {} 0.5 0.5 0.5"), False),
    ],
)
def test_normals_are_named_or_of_unit_length(read, text, has_normals):
    shape = read("a.txt", text)
    assert shape.vertices.tolist() == POINTS
    if has_normals:
        np.testing.assert_allclose(shape.normals, [[0, 0.6, -0.8]] * 3)
    else:
        assert shape.normals is None


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", "", "no row with three plain numbers"),
        ("a.xyz", "1 2\n3 4\n", "no row with three plain numbers"),
        ("a.xyz", "1 2 3\n4 5\n", "line 2"),
        ("a.csv", "1.5,,3\n4,5,6\n", "line 1 .* bad value"),
        ("a.csv", "x,y,z\nn/a,2,3\n4,5,6\n", "line 2 .* bad value"),
        ("a.csv", "1,2,3\n4,n/a,6\n", "line 2 has 'n/a'"),
        ("a.csv", "1,2,3\n4,nan,6\n", "point 2 is NaN"),
        ("a.csv", "x,y,z\n1,5,2,5,3,5\n", "names 3 columns"),
        ("a.csv", "1,05,2,5,3,5\n", "both decimals and columns"),
        ("a.csv", "1.234;2,5;3\n", "thousands"),
        ("a.csv", "a,b,c,d\n1.5,2,3,4\n", "which columns"),
        ("a.csv", "101,1.5,2.5,3.5\n105,1.5,2.5,3.5\n107,1.5,2.5,3.5\n", "point numbers or x"),
        ("a.csv", table("{},{},{}", "0,1,2\n"), "header or a point"),
        ("a.csv", "1,2,3\n#DIV/0!,5,6\n", "line 2 holds the spreadsheet error"),
        ("a.pts", "5\n1 2 3\n", "announces 5 points"),
        ("a.txt", "1 2 3".encode("utf-16"), "UTF-16"),
        ("a.pts", "1\n1 2 3\n2\n4 5 6\n", "line 3 announces 2 points, and 1 follow"),
        ("a.pts", "3\n1 2 3\n1\n4 5 6\n7 8 9\n1 1 1\n", "line 1 announces 3 points, and 1 follow"),
        ("a.pts", "2\n1 2 3 9\n4 5 6", "line 3"),
        ("a.csv", "1.5,n/a,3.5,90\n4.5,5.5,6.5,90\n", "line 1 has 'n/a'"),
        ("a.xyz", rows([i % 250, i / 2, 1.5, 2.5] for i in range(500)), "point numbers or x"),
        ("a.xyz", rows([float(i), i / 2, 1.5, 2.5] for i in range(9)), "point numbers or x"),
        ("a.asc", "ncols 3\nnrows 1\ncellsize 5\n1.5 2.5 3.5\n", "Esri grid"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_or_ambiguous_file_is_named_with_its_cause(refuse, name, content, cause):
    refuse(name, content, cause)
