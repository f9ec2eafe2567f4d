"""Secrets go only where the user sent them, and a user's text stays text."""

import csv
import json
import re
import shlex
import sys

import pytest

from tests.cli.commands import run
from tests.storage.web import WebServer
from wdsload import Dataset, WdsloadError, pack


@pytest.fixture
def shard(tmp_path):
    pack([{"txt": "private"}], tmp_path / "data")
    return tmp_path / "data/shard-000000.tar"


def index_naming(url):
    return json.dumps({"wids_version": 1, "shardlist": [{"url": url, "nsamples": 1}]}).encode()


def test_headers_go_only_to_servers_that_the_user_named(web, shard, tmp_path):
    def tokens(server):
        return {headers.get("Authorization") for *_, headers in server.requests}

    options = {"headers": {"Authorization": "Bearer dummy"}}
    with WebServer() as other:
        other.put("a.tar", shard.read_bytes())
        web.put("set/shardindex.json", index_naming(f"{other.url}/a.tar"))
        (tmp_path / "local.json").write_bytes(index_naming(f"{other.url}/a.tar"))
        for source in (f"{web.url}/set", tmp_path / "local.json"):
            assert len(list(Dataset(source, storage_options=options))) == 1
        assert (tokens(web), tokens(other)) == ({"Bearer dummy"}, {None})
        list(Dataset(f"{web.url}/set", storage_options=options | {"headers_for": other.url}))
        assert "Bearer dummy" in tokens(other)
        other.intercept = lambda request: (401, {}, b"")
        with pytest.raises(WdsloadError, match="headers_for="):
            list(Dataset(tmp_path / "local.json", storage_options=options))


def test_a_remote_index_names_no_local_file(web, shard):
    for url in (str(shard), shard.as_uri(), f"local://{shard}", f"pipe:cat {shard}"):
        web.put("set/shardindex.json", index_naming(url))
        with pytest.raises(WdsloadError, match=r"cannot name|Only files"):
            list(Dataset(f"{web.url}/set"))


def test_a_remote_view_names_no_local_file(web, shard, tmp_path):
    Dataset(f"{shard}").save(tmp_path / "view")
    for file in filter(lambda path: path.is_file(), (tmp_path / "view").rglob("*")):
        web.put(f"deep/view/{file.relative_to(tmp_path / 'view').as_posix()}", file.read_bytes())
    with pytest.raises(WdsloadError, match="cannot name"):
        Dataset(f"{web.url}/deep/view")


def test_no_secret_is_stored(web, shard, tmp_path):
    for file in shard.parent.glob("[!.]*"):
        web.put(file.name, file.read_bytes())
    url = f"{web.url.replace('//', '//me:dummy-1@')}/{shard.name}?sig=dummy-2"
    assert "never stores those" in run("index", url, "--output", tmp_path / "index", status=1)
    Dataset(f"{shard}::{url}").save(tmp_path / "view")
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and b"dummy-" in f.read_bytes()]


def test_names_stay_text_in_the_report(tmp_path):
    names = ["=1+1", "+1", "@SUM(1)", "-1", 'a"b,c']
    pack([{"__key__": key, "txt": "x"} for key in ["good", *names]], tmp_path / "a", shuffle=False)
    pack([{"__key__": "good", "txt": "x"}], tmp_path / "b", like=tmp_path / "a", skip_bad=True)
    with open(tmp_path / "b/wds-pack.skipped.csv", newline="", encoding="utf-8") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["sample", "'=1+1", "'+1", "'@SUM(1)", "'-1", 'a"b,c']


@pytest.mark.skipif(sys.platform == "win32", reason="quoted for a POSIX shell")
def test_a_path_is_one_word_in_a_suggested_command(shard, tmp_path):
    view = tmp_path / "my view; echo $HOME"
    Dataset(shard.parent).save(view)
    with pytest.raises(WdsloadError) as caught:
        pack([{"txt": "x"}], view, append=True)
    assert shlex.split(re.search("`(.*)`", str(caught.value))[1])[1] == str(view)
