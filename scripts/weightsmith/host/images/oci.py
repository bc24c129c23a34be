"""One repository of an OCI registry, through oras.

oras's own requests have no time limit, are retried for minutes, answer only a token's challenge, and hold a whole
file in memory. So its sessions, credentials and manifests are used with requests of our own.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urljoin

import oras.auth
import oras.container
import oras.defaults
import oras.provider
import requests

from weightsmith.base.errors import UserError
from weightsmith.base.retries import PASSING_STATUSES, with_retries
from weightsmith.host.images.registry_names import RegistryName
from weightsmith.host.network import trust_on_host

CONNECT_SECONDS, ANSWER_SECONDS = 30, 600
T = TypeVar("T")


def _retried(ask: Callable[[], T]) -> T:
    return with_retries(ask, (requests.HTTPError,))


class Repository:
    def __init__(self, registry_name: RegistryName, credentials: tuple[str, str]) -> None:
        """`credentials` names the variables for a user and a password. Without them, those of `oras login` serve."""
        trust_on_host()
        hub, self._credentials = oras.defaults.registry, credentials
        on_hub = registry_name.host in (None, hub.index_name, hub.index_hostname)
        host = hub.default_v2_registry["host"] if on_hub else registry_name.host
        name = registry_name.repository
        if on_hub and "/" not in name:
            name = f"library/{name}"
        self._trusted = os.environ.get("SSL_CERT_FILE", True)
        self._client = oras.provider.Registry(insecure=registry_name.is_on_loopback, tls_verify=self._trusted)
        self._client.session.request = partial(self._client.session.request, timeout=(CONNECT_SECONDS, ANSWER_SECONDS))
        if os.environ.keys() >= set(credentials):
            self._client.auth.set_basic_auth(*(os.environ[variable] for variable in credentials))
        else:
            self._client.auth.load_configs(oras.container.Container(registry_name.untagged))
        self._base = f"{self._client.prefix}://{host}/v2/{name}/"
        self._version = registry_name.digest or registry_name.tag or oras.defaults.default_tag
        self._authorization: dict[str, str] = {}

    @contextmanager
    def explained(self, name: str, if_unreachable: str) -> Iterator["Repository"]:
        """Turns a failed request in its block into a message with a remedy."""
        try:
            yield self
        except requests.HTTPError as error:
            if (status := error.response.status_code) in PASSING_STATUSES:
                raise UserError(f"The registry keeps answering {status} for {name}. Try again later.") from None
            raise UserError(
                f"The registry answers {error.response.status_code} for {name}. Check the name, and if it takes a "
                f"login, set {' and '.join(self._credentials)}."
            ) from None
        except requests.RequestException as error:
            cause = type(error).__name__
            raise UserError(f"The registry of {name} can't be reached ({cause}). {if_unreachable}") from None

    def manifest(self) -> bytes:
        """Returns the manifest's exact bytes, whose digest is that of the image or artifact."""
        accepted = ", ".join(oras.defaults.default_manifest_accepted_media_types)
        return _retried(lambda: self._ask("GET", f"manifests/{self._version}", headers={"Accept": accepted})).content

    def save_blob(self, digest: str, path: Path) -> None:
        """Streams a blob into a file. The caller checks its digest."""
        with _retried(lambda: self._ask("GET", f"blobs/{digest}", stream=True)) as response, path.open("wb") as file:
            file.writelines(response.iter_content(1 << 20))

    def put_blob(self, path: Path, digest: str) -> None:
        """Uploads a file, unless the registry has that digest already."""
        # From the start, since a registry may have dropped an upload that has failed.
        _retried(lambda: self._upload(path, digest))

    def _upload(self, path: Path, digest: str) -> None:
        if not self._ask("HEAD", f"blobs/{digest}", may_fail=True).ok:
            place = self._ask("POST", "blobs/uploads/").headers["Location"]
            headers = {"Content-Type": "application/octet-stream"}
            with path.open("rb") as file:
                self._ask(
                    "PUT", place, params={"digest": digest}, headers=headers, data=file if path.stat().st_size else b""
                )

    def put_manifest(self, content: bytes) -> None:
        """Uploads the manifest, which moves the tag."""
        headers = {"Content-Type": oras.defaults.default_manifest_media_type}
        _retried(lambda: self._ask("PUT", f"manifests/{self._version}", headers=headers, data=content))

    def _ask(self, method: str, route: str, *, may_fail: bool = False, **options: Any) -> requests.Response:
        address, headers = urljoin(self._base, route), options.pop("headers", {})
        # An upload's place may be another server, which is not to get the login.
        is_own = address.startswith(urljoin(self._base, "/"))
        send = partial(self._client.session.request, method, address, verify=self._trusted, **options)
        response: requests.Response = send(headers=headers | (self._authorization if is_own else {}))
        if response.status_code == requests.codes.unauthorized and is_own and self._authorize(response):
            if hasattr(options.get("data"), "seek"):
                options["data"].seek(0)
            response = send(headers=headers | self._authorization)
        if not may_fail:
            response.raise_for_status()
        return response

    def _authorize(self, refusal: requests.Response) -> bool:
        auth, self._authorization = self._client.auth, {}
        if refusal.headers.get("WWW-Authenticate", "").lower().startswith("bearer"):
            with suppress(oras.auth.AuthenticationException, ValueError):
                self._authorization = auth.authenticate_request(refusal, {}, refresh=True)[0]
        elif login := getattr(auth, "_basic_auth", None):
            self._authorization = {"Authorization": f"Basic {login}"}
        return bool(self._authorization)
