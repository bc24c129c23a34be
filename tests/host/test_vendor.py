"""Against a real registry, on loopback."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from support.registry import USERS, digest_of, layer, running_registry
from support.workspace import cache_with_images
from weightsmith.base.errors import UserError
from weightsmith.host.images.images import ensure_image, recipe_digest
from weightsmith.host.images.locks import PLATFORMS
from weightsmith.host.images.vendor import vendor_image
from weightsmith.host.locations import WORKFLOW

pytestmark = pytest.mark.containers


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHTSMITH_CACHE", str(cache_with_images(tmp_path / "cache", ["tools", "packages"])))
    monkeypatch.chdir(tmp_path)


def push(registry, folder, text):
    folder.mkdir()
    (folder / "version").write_text(text)
    return registry.push("vendor/stack:1.0", [layer(folder)])


def pull(name, **definition):
    return ensure_image(vendor_image({"image": name, **definition}, online=True), 1)


def version_in(image):
    return (image.unpacked() / "version").read_text()


def test_a_tag_is_resolved_once_and_then_held_to(tmp_path):
    lock = tmp_path / "weightsmith.lock.json"
    with running_registry(tmp_path / "registry") as registry:
        name, first = f"{registry.host}/vendor/stack:1.0", push(registry, tmp_path / "first", "first")
        assert version_in(pull(name)) == "first"
        assert json.loads(lock.read_text())["images"] == {name: first}

        second = push(registry, tmp_path / "second", "second")
        shutil.rmtree(tmp_path / "cache/images")
        assert version_in(pull(f"docker://{name}")) == "first"
        assert version_in(pull(f"{name}@{second}")) == "second"
        with pytest.raises(UserError, match="answers 404"):
            pull(f"{registry.host}/vendor/stack:2.0")
        with pytest.raises(UserError, match="can't be pulled"):
            pull(f"{name}@sha256:{'0' * 64}")
    assert pull(name).description().sha256 == first.removeprefix("sha256:")
    lock.unlink()
    with pytest.raises(UserError, match="can't be reached"):
        pull(name)


def test_a_registry_that_serves_other_bytes_is_not_believed(tmp_path):
    with running_registry(tmp_path / "registry") as registry:
        digest = push(registry, tmp_path / "first", "first")
        (blob,) = (path for path in tmp_path.glob("registry/**/data") if path.read_bytes() == layer(tmp_path / "first"))
        (tmp_path / "first/version").write_text("wrong")
        blob.write_bytes(layer(tmp_path / "first"))
        with pytest.raises(UserError, match="can't be pulled"):
            pull(f"{registry.host}/vendor/stack@{digest}")


def test_a_private_image_takes_apptainers_credentials(tmp_path, monkeypatch):
    with running_registry(tmp_path / "registry") as registry:
        push(registry, tmp_path / "first", "first")
    (tmp_path / "users").write_text(USERS)
    with running_registry(tmp_path / "registry", auth={"htpasswd": {"realm": "test", "path": "users"}}) as registry:
        name = f"{registry.host}/vendor/stack:1.0"
        with pytest.raises(UserError, match=r"answers 401.*APPTAINER_DOCKER_USERNAME"):
            pull(name)
        monkeypatch.setenv("APPTAINER_DOCKER_USERNAME", "me")
        monkeypatch.setenv("APPTAINER_DOCKER_PASSWORD", "secret")
        assert version_in(pull(name)) == "first"


def test_a_registry_that_hands_out_tokens_is_asked_for_one():
    """As public ones do. docker-registry leaves that to another server, so this one is a mock."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_token = self.path.startswith("/token?") and "scope=repository%3Astack%3Apull" in self.path
            self.send_response(200 if is_token or self.headers["Authorization"] == "Bearer anyone" else 401)
            realm = f"http://127.0.0.1:{server.server_port}/token"
            self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",service="x",scope="repository:stack:pull"')
            self.end_headers()
            self.wfile.write(b'{"token": "anyone"}' if is_token else b"the manifest")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        image = vendor_image({"image": f"127.0.0.1:{server.server_port}/stack"}, online=True)
        server.shutdown()
    assert image.pinned_name.endswith(f"/stack@{digest_of(b'the manifest')}")


def test_a_users_sif_file_is_used_where_it_lies_and_known_by_its_content(tmp_path):
    with running_registry(tmp_path / "registry") as registry:
        push(registry, tmp_path / "first", "first")
        shutil.copy(pull(f"{registry.host}/vendor/stack:1.0").file, "own.sif")
    shutil.copy("own.sif", "same.sif")
    assert pull("own.sif").file == tmp_path / "own.sif"
    assert recipe_digest(pull("own.sif").recipe) == recipe_digest(pull("same.sif").recipe)
    assert version_in(pull("own.sif")) == "first"


def test_the_wheels_that_a_jetsons_image_lacks_are_put_beside_its_one_download(tmp_path, monkeypatch):
    definition = yaml.safe_load((WORKFLOW / "containers/vendor.yaml").read_text())["jetpack-6.2"]["tensorrt"]
    with running_registry(tmp_path / "registry") as registry:
        push(registry, tmp_path / "first", "first")
        bare = pull(name := f"{registry.host}/vendor/stack:1.0")
    # With the registry gone, a second pull would fail.
    monkeypatch.setattr("weightsmith.host.images.packages.this_platform", lambda: PLATFORMS["aarch64"])
    image = pull(name, python=definition["python"], wheels=definition["wheels"])
    assert (image.file, pull(name).wheels) == (bare.file, None)
    assert recipe_digest(image.recipe) != recipe_digest(bare.recipe)
    assert list(image.wheels.glob("numpy/core/_multiarray_umath.cpython-310-aarch64-*.so"))
