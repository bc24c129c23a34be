from weightsmith.host.trees import remove_tree


def test_a_tree_goes_whole_and_nothing_that_it_links_to(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").write_bytes(b"12345")
    (deep := tmp_path / "tree/a/b/c").mkdir(parents=True)
    for folder in (deep, deep.parent, tmp_path / "tree"):
        (folder / "file").write_bytes(bytes(1000))
        (folder / "empty").mkdir()
    (deep / "second name").hardlink_to(outside / "kept")
    (deep / "link").symlink_to(outside)
    size_of_link = (deep / "link").lstat().st_size

    assert remove_tree(tmp_path / "tree") == 3000 + size_of_link
    assert sorted(tmp_path.rglob("*")) == [outside, outside / "kept"]
