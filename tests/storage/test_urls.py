import os
import pickle
import subprocess
import sys

import pytest

from tests.storage.web import closed_endpoint
from wdsload.errors import NotFoundError, UsageError
from wdsload.storage import Storage, basename, braces, expand, is_local, join, parent, redact
from wdsload.storage.settings import Options


@pytest.mark.parametrize("path", [r"D:\data\x.tar", "D:/data/x.tar", r"\\server\share\d\x.tar"])
def test_windows_paths_are_paths(path):
    assert is_local(path)
    assert basename(path) == "x.tar"
    assert parent(path) == path[: -len("/x.tar")]
    assert [os.path.normpath(url) for url in expand(path, Storage())] == [os.path.normpath(path)]


def test_a_backslash_does_not_escape_a_brace():
    assert expand(r"D:\data\{08..10}.tar", Storage()) == [
        r"D:\data\08.tar",
        r"D:\data\09.tar",
        r"D:\data\10.tar",
    ]


def test_lists_separators_and_braces():
    source = ["s3://b/{0,1}.tar::http://[::1]:80/a.tar?t=1", ("pipe:cat *{1..2}.tar", "gs://b/d")]
    assert expand(source, Storage()) == [
        *("s3://b/0.tar", "s3://b/1.tar", "http://[::1]:80/a.tar?t=1"),
        *("pipe:cat *1.tar", "pipe:cat *2.tar", "gs://b/d"),
    ]


def test_local_names_that_look_like_patterns(tmp_path, monkeypatch):
    folder = tmp_path / "set [2024]"
    folder.mkdir()
    files = [folder / "a.tar", folder / "b {1,2}.tar"]
    for file in files:
        file.touch()
    monkeypatch.chdir(tmp_path)
    assert expand("set [2024]", Storage()) == [str(folder)]
    for source in (files, "set [[]2024]/*.tar", folder / "*.tar", [f.as_uri() for f in files]):
        assert expand(source, Storage()) == list(map(str, files))
    with pytest.raises(NotFoundError, match="Nothing matches"):
        expand("*.tar", Storage())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a{1..2.tar", "unbalanced"),
        ("", "empty"),
        (7, "not int"),
        ("http://127.0.0.1/*.tar", "with braces"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(UsageError, match=message):
        expand(source, Storage())


def test_a_query_stays_at_the_end():
    url = join("https://h/d/?sig=a/b", "x y#.tar")
    assert url == "https://h/d/x%20y%23.tar?sig=a/b"
    assert (parent(url), basename(url)) == ("https://h/d?sig=a/b", "x y#.tar")
    assert join(parent("s3://b/x.tar"), "y z") == "s3://b/y z"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:SECRET@h/a.tar?token=SECRET#SECRET", "https://h/a.tar"),
        ("https://h/a.tar?SECRET", "https://h/a.tar"),
        ("s3://key:SECRET@b/a.tar", "s3://b/a.tar"),
        ("s3://key:SEC/RET@b/a.tar", "s3://b/a.tar"),
        ("az://c/a.tar?sig=SECRET", "az://c/a.tar"),
        ("hf://datasets/o/d@v1/a.tar", "hf://datasets/o/d@v1/a.tar"),
        ("http://h:80/d@v1/a.tar", "http://h:80/d@v1/a.tar"),
        ("pipe:curl -H 'Token: SECRET' https://h/a-1.tar?t=SECRET", "pipe:curl ... a-1.tar"),
        ("pipe:TOKEN=SECRET /bin/get a.tar.gz", "pipe:... a.tar.gz"),
    ],
)
def test_redaction(url, shown):
    assert redact(url) == shown
    assert "SEC" not in basename(url)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"endpoint": "x"}, "Did you mean 'endpoint_url'"),
        ({"aws_access_key_id": "SECRET"}, "Did you mean 'key'"),
        ({"client_kwargs": {"endpoint_url": "x"}}, "Did you mean 'endpoint_url'"),
        ({"s3": {"headers": {}}}, "no storage option 'headers'"),
        ({"endpoint_url": "localhost:9000"}, "starts with http://"),
        ({"timeout": 0}, "above 0"),
        ({"retries": -1}, "whole number"),
        ({"anon": "maybe"}, "true or false"),
        ({"headers": "SECRET"}, "Name: value"),
        ({"headers": {"A": "SECRET\nB: c"}}, "Name: value"),
        ("anon", "must be a dict"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UsageError, match=message) as caught:
        Storage(options)
    assert "SECRET" not in str(caught.value)


def test_options_reach_only_their_schemes():
    given = {"timeout": "5", "anon": "false", "headers": "A: b", "gcs": {"timeout": 9, "x": 1}}
    options = pickle.loads(pickle.dumps(Options(given)))
    assert options.of("https") == {"timeout": 5, "headers": {"A": "b"}}
    assert options.of("s3") == {"timeout": 5, "anon": False}
    assert options.of("gs") == {"timeout": 9, "anon": False, "x": 1}


@pytest.mark.parametrize(
    ("scheme", "module", "package"),
    [
        ("s3", "botocore", "botocore"),
        ("gs", "gcsfs", "gcsfs"),
        ("gs", "fsspec", "gcsfs"),
        ("az", "adlfs", "adlfs"),
        ("hf", "huggingface_hub", "huggingface_hub"),
        ("sftp", "fsspec", "fsspec"),
    ],
)
def test_a_missing_package_is_named(scheme, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    nowhere = closed_endpoint()  # should the import work after all, no real cloud is asked
    azure = f"AccountName=a;AccountKey=YQ==;BlobEndpoint={nowhere}/a"
    storage = Storage({"endpoint_url": nowhere, "anon": True, "connection_string": azure})
    with pytest.raises(UsageError, match=f"pip install {package}"):
        storage.size(f"{scheme}://bucket/a.tar")


def test_an_unknown_scheme():
    with pytest.raises(UsageError, match="unknown scheme"):
        Storage().size("s4://bucket/a.tar")


def test_importing_storage_is_light():
    heavy = {"torch", "numpy", "urllib3", "botocore", "fsspec", "filelock"}
    code = f"import sys, wdsload.storage; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "pattern",
    ["{1..12}", "{08..11}-{a..c}", "{10..1..3}", "x{a,b{1..3},}{1,2}", "{a}{1..2},b", "{{1,2}}"],
)
def test_braces_are_counted_without_expanding_them(pattern):
    names = braces.expand(pattern)
    assert (braces.count(pattern), braces.first(pattern)) == (len(names), names[0])


@pytest.mark.parametrize(
    "name", ["{0..999999999}.tar", "{0..9999}-{0..9999}.tar", "{a,b}" * 40, "{0..99999999999}{"]
)
def test_too_many_names_are_refused_before_they_are_made(tmp_path, name):
    with pytest.raises(UsageError, match="more than 5,000,000 names"):
        expand(f"{tmp_path}/{name}", Storage())


def test_a_huge_range_without_its_first_shard_is_not_expanded(tmp_path, web, monkeypatch):
    monkeypatch.setattr(braces, "expand", lambda _: ["expanded"])
    for folder in (tmp_path, web.url):
        with pytest.raises(NotFoundError, match=r"shard-000000\.tar does not exist"):
            expand(f"{folder}/shard-{{000000..999999}}.tar", Storage())
    assert len(web.requests) <= 2
    web.put("shard-000000.tar", b"x")
    assert len(expand(f"{web.url}/shard-{{000000..999999}}.tar", Storage())) == 1
