"""CSV files as people save them."""

import pytest

from pfs_lib import find_images, split_images

EXPECTED = [("a 1.png", "01"), ("b.png", "1"), ("é.png", "None")]


@pytest.fixture
def table(tmp_path):
    (tmp_path / "photos").mkdir()
    for name, _ in EXPECTED:
        (tmp_path / "photos" / name).touch()

    def table(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return table


def read(path, **options):
    files = find_images(path, copies=False, **options)
    return [(file.name, label) for file, label in zip(files.path, files.label, strict=True)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "path,label\nphotos/a 1.png,01\nphotos/b.png,1\nphotos/é.png,None\n",
        "sep=;\r\nMy photos;;\r\n\r\nClass;File;\r\n01;photos\\a 1.png;\r\n;;\r\n 1 ; b.png ;\r\nNone;é.png;\r\n",
        "a 1.png\t01\nb.png\t1\né.png\tNone",
        '"a 1.png"   01\nb.png   1\né.png   None\nb.png 1\n',
        ',image,note,label\n0,a 1.png,"x, y",01\n1,b.png,,1\n2,é.png,,None\n',
    ],
)
def test_every_way_of_saving_reads_alike(table, text, encoding):
    assert read(table(text, encoding)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na 1.png,\nb.png,NA\né.png,x", r"(?s)Line 2 .* no label.*Line 3 .* no label"),
        ("file,label\nc.png,x\nb.png,x\nd.png,x", r"(?s)c\.png, which does not exist.*d\.png"),
        ("b.png,x\nb.png,y", "describes differently"),
        ("file,label\nb.png,cat,black", "more cells than the header"),
        ("b.png 0.3 mono", "which column.*label="),
        ("id,label\n17,cat", "file name, with its suffix"),
    ],
)
def test_errors_name_the_lines_and_the_cause(table, text, message):
    with pytest.raises(ValueError, match=message):
        read(table(text))


def test_an_unmarked_encoding_is_not_guessed(table):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        read(table("b.png,café", "cp1252"))


def test_columns_and_files_can_be_chosen(table):
    path = table("file,score,kind\nb.png,0.30,mono\né.png,1,poly")
    assert read(path, label="kind", pattern="b*") == [("b.png", "mono")]
    assert read(path, label=1) == [("b.png", "0.30"), ("é.png", "1")]


def test_its_own_split_and_groups(table):
    path = table("file,label,split,group\na 1.png,x,Train,p\nb.png,y,train,p\né.png,x,TEST,q")
    with pytest.warns(UserWarning, match="2 of 3 images"):
        train, test = split_images(path, copies=False)
    assert (train.group.tolist(), [file.name for file in test.path]) == ([0, 0], ["é.png"])
