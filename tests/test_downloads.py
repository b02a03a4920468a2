"""Fetching, against a server on loopback that answers as the services document."""

import hashlib
import io
import json
import logging
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from xaipaper.data import downloads


def archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def answers(monkeypatch):
    """The bodies that each path serves, in turn; None or nothing left is an error."""
    bodies = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = (bodies.get(self.path) or [None]).pop(0)
            self.send_response(401 if body is None else 200)
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *args):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    bodies["address"] = f"http://127.0.0.1:{server.server_port}"
    for name in ("ZENODO", "DRIVE", "ROBOFLOW"):
        monkeypatch.setattr(downloads, name, f"{bodies['address']}/{name.lower()}")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    yield bodies
    server.shutdown()
    server.server_close()


def test_zenodo_is_retried_and_checked(cli, answers, monkeypatch):
    good = archive({"S_160_4.7/raw/Nodemaps/S_160_4.7_AllDataPoints_7.txt": "# Force [N]: 5"})
    monkeypatch.setattr(downloads, "DIC_SUMS", {"S_160_4.7": f"md5:{hashlib.md5(good).hexdigest()}"})
    answers["/zenodo/S_160_4.7.zip?download=1"] = [b"damaged"] * 4 + [None, b"damaged", good]
    status, printed = cli("data", "fetch", "dic")
    assert status == 2 and "checksum" in printed and not list(Path("data/downloads/cracktip").iterdir())
    assert cli("data", "fetch", "dic")[0] == 0
    assert cli("data", "fetch", "dic")[0] == 0  # nothing is left to serve, so nothing was asked for
    assert "1 nodemaps, 1 at maximum force" in cli("data", "check", "data/downloads/cracktip")[1]


def test_a_confirmation_page_leads_to_the_manual_step(cli, answers):
    answers["/drive"] = [b"<html>Google Drive can't scan this file</html>"]
    status, printed = cli("data", "fetch", "crack500")
    assert status == 2 and "--archive" in printed
    Path("by hand.zip").write_bytes(
        archive({"sets/CRACK500/testcrop.zip": archive({"testcrop/a.jpg": "x"}), "sets/other/b.jpg": "x"})
    )
    assert cli("data", "fetch", "crack500", "--archive", "by hand.zip")[0] == 0
    assert [path.name for path in Path("data").rglob("*.*")] == ["a.jpg"]


def test_the_roboflow_key_is_used_and_never_shown(cli, answers, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("ROBOFLOW_API_KEY", "s3cret")
    status, refused = cli("data", "fetch", "mcrack1300")
    assert status == 2 and "HTTP 401" in refused
    versions = [{"id": "w/p/2", "images": 1300}, {"id": "w/p/3", "images": 8994}]
    answers["/roboflow?api_key=s3cret"] = [json.dumps({"versions": versions}).encode()]
    link = {"export": {"link": f"{answers['address']}/zip?key=s3cret"}}
    answers["/roboflow/2/coco-segmentation?api_key=s3cret"] = [json.dumps(link).encode()]
    answers["/zip?key=s3cret"] = [archive({"train/a.jpg": "x"})]
    status, printed = cli("data", "fetch", "mcrack1300")
    assert status == 0 and Path("data/downloads/masonry/mcrack1300/train/a.jpg").exists()
    assert "s3cret" not in refused + printed + caplog.text
