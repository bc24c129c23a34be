"""Reads and extends weightsmith.lock.json, which holds a working folder to the commits and images that it first got."""

from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.host.files import mutex, save_record
from weightsmith.host.locations import WORK
from weightsmith.records.codec import from_json
from weightsmith.records.pins import PinnedSource, Pins

PINS_FILE = Path("weightsmith.lock.json")
MUTEX_FILE = WORK / "folder-lock.lock"


def read_pins() -> Pins:
    """Reads the working folder's lock file, which is empty where there is none."""
    if not PINS_FILE.exists():
        return Pins(format_version=1, sources={})
    fault = f"{PINS_FILE}: damaged, or from a later release"
    return from_json(read_json(PINS_FILE), Pins, fault, "Restore it, or upgrade Weightsmith.")


def pin_source(address: str, source: PinnedSource) -> None:
    """Holds an address to this commit and these files, from now on."""
    with mutex(MUTEX_FILE):
        pins = read_pins()
        if pins.sources.get(address) != source:
            pins.sources[address] = source
            save_record(PINS_FILE, pins)


def pin_image(tagged_name: str, digest: str) -> None:
    """Holds a vendor image's tag to this digest, from now on."""
    with mutex(MUTEX_FILE):
        pins = read_pins()
        pins.images[tagged_name] = digest
        save_record(PINS_FILE, pins)
