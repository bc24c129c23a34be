"""What the one step with a network is told about it, and what must then stay out of its log."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from weightsmith.base.errors import UserError
from weightsmith.sources.links import LINK_PREFIX

PROXY_SETTINGS = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
HUB_SETTINGS = (
    "HF_ENDPOINT",
    "HF_HUB_OFFLINE",
    "HF_HUB_DISABLE_XET",
    "HF_HUB_DOWNLOAD_TIMEOUT",
    "HF_HUB_ETAG_TIMEOUT",
    "TRANSFORMERS_OFFLINE",
)
CERTIFICATE_SETTINGS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


def network_environment() -> dict[str, str]:
    """Collects the proxy and Hub settings, the links and the token that a download is given."""
    from huggingface_hub import get_token

    links = [name for name in os.environ if name.startswith(LINK_PREFIX)]
    names = (*PROXY_SETTINGS, *map(str.upper, PROXY_SETTINGS), *HUB_SETTINGS, *links)
    environment = {name: os.environ[name] for name in names if name in os.environ}
    return environment | ({"HF_TOKEN": token} if (token := get_token()) else {})


def secrets_in(environment: dict[str, str]) -> list[str]:
    """Picks out the tokens, passwords and signed parts of URLs that must be hidden in a log."""
    addresses = [value for name, value in environment.items() if name.lower() in PROXY_SETTINGS]
    links = [value for name, value in environment.items() if name.startswith(LINK_PREFIX)]
    found = [environment.get("HF_TOKEN"), *(urlsplit(address).password for address in (*addresses, *links))]
    found += [f"?{query}" for link in links if (query := urlsplit(link).query)]
    # A path may hold a token too.
    found += [folder for link in links if len(folder := urlsplit(link).path.rpartition("/")[0]) > 1]
    return [secret for secret in found if secret]


def _chosen_bundles() -> list[Path]:
    files = []
    for name in CERTIFICATE_SETTINGS:
        if chosen := os.environ.get(name):
            if not Path(chosen).is_file():
                raise UserError(f"{name} names {chosen}, which is not a file. Correct or unset it.")
            files.append(Path(chosen))
    return files


def trusted_certificates() -> str:
    """Returns all that this machine trusts as one PEM text, since an image knows none of it."""
    files = _chosen_bundles()
    if not files:
        # Imported here because every job would wait for it.
        import ssl

        candidates = (ssl.get_default_verify_paths().cafile, *SYSTEM_BUNDLES)
        files += [Path(path) for path in candidates if path and Path(path).is_file()][:1]
    for folder in filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)):
        files += [path for path in sorted(Path(folder).glob("*.[0-9]")) if path.is_file()]
    return "\n".join(path.read_text("ascii", "ignore") for path in dict.fromkeys(files))


def trust_on_host() -> None:
    """Lets the host's Hub client honour the names that `requests` and curl use for a bundle."""
    if chosen := _chosen_bundles():
        os.environ["SSL_CERT_FILE"] = str(chosen[0])
