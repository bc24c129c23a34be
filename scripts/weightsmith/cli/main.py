"""The `weightsmith` command."""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from weightsmith.errors import UserError
from weightsmith.host.start import end_quietly_on_interrupt
from weightsmith.records.version import VERSION

SOURCE_HELP = (
    "org/name[@revision], a huggingface.co address, a local file or folder, or URLs that end in #sha256=DIGEST"
)
BASE_HELP = "a LoRA adapter's base (default: the one that it names)"
PROFILE_HELP = "jetson, cuda, slurm, or a Snakemake profile of your own"
PUBLISHED = "hf://org/name[@branch][/folder] or oci://REGISTRY/NAME:TAG"


def _add_source(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", nargs="+", metavar="SOURCE", help=SOURCE_HELP)
    command.add_argument("--base", metavar="SOURCE", help=BASE_HELP)


def _add_release_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    verify = commands.add_parser("verify", help="check a result's files against its record")
    verify.add_argument(
        "folder", type=Path, metavar="FOLDER", help="a result, a published repository, or a GGUF in one"
    )
    verify.add_argument("--key", type=Path, help="the publisher's public key, which must have signed it")

    reproduce = commands.add_parser(
        "reproduce", help="rebuild artifacts from their records", epilog="What follows `--` goes to Snakemake."
    )
    reproduce.add_argument("records", nargs="+", metavar="RECORD", help=f"a provenance.json, its folder, {PUBLISHED}")
    reproduce.add_argument(
        "--source", type=Path, action="append", default=[], metavar="PATH", help="a local source or text; repeatable"
    )
    reproduce.add_argument(
        "--measure", action="store_true", help="also run the gate again, and hold the record's figures against it"
    )
    reproduce.add_argument("--profile", help=PROFILE_HELP)

    audit = commands.add_parser("audit", help="say whether a GGUF file comes from the model that it claims")
    audit.add_argument("file", type=Path, metavar="FILE")
    audit.add_argument("--source", nargs="+", required=True, help=SOURCE_HELP)
    audit.add_argument("--base", metavar="SOURCE", help=BASE_HELP)

    publish = commands.add_parser("publish", help="upload results that have passed the gate")
    publish.add_argument(
        "folder", type=Path, metavar="FOLDER", help="results/NAME for all its GGUF files, or one result's folder"
    )
    publish.add_argument("destination", metavar="DESTINATION", help=PUBLISHED)
    publish.add_argument("--key", type=Path, help="a private key to sign it with")
    publish.add_argument("--public", action="store_true", help="make a new repository on the Hub public")
    publish.add_argument("-n", "--dry-run", action="store_true", help="check and list the files, and upload nothing")
    repository = publish.add_argument_group("for all of a model's GGUF files")
    repository.add_argument("--card-text", type=Path, metavar="FILE", help="your own Markdown for the model card")
    repository.add_argument("--license", metavar="NAME", help="the card's licence, such as mit (default: the source's)")
    repository.add_argument("--base-model", metavar="ORG/NAME", help="the card's base model (default: the source)")
    repository.add_argument(
        "--split", metavar="SIZE", help="split larger files into shards of this size (default: 48GB)"
    )


def _add_serving_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    epilog = "What follows `--` goes to the server."
    serve = commands.add_parser("serve", help="start an OpenAI-compatible server for a result", epilog=epilog)
    serve.add_argument("--port", type=int, default=8080, metavar="N", help="default: 8080; 0 takes any that is free")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: this machine only)")
    chat = commands.add_parser("chat", help="talk to a result in the terminal", epilog=epilog)
    for command in (serve, chat):
        command.add_argument("result", type=Path, metavar="RESULT", help="the folder of a gguf-* or engine-* result")
        command.add_argument("--image", help="the image that an engine was built in, if that was one of your own")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="weightsmith", description="Turns a language model into verified artifacts for its runtimes."
    )
    parser.add_argument("--version", action="version", version=f"weightsmith {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    build = commands.add_parser(
        "build", help="build a model's targets into results/", epilog="What follows `--` goes to Snakemake."
    )
    _add_source(build)
    build.add_argument(
        "--to",
        required=True,
        metavar="T[,T...]",
        help="targets, such as q4_k_m,onnx-int4; `weightsmith targets` lists them",
    )
    build.add_argument("--name", help="the folder in results/ (default: the source's name)")
    build.add_argument(
        "--calibrate",
        nargs="?",
        const=True,
        metavar="TEXT",
        help="lose less at the same size, by rounding with a text or JSON rows (default: the model writes its own)",
    )
    build.add_argument(
        "--fit", metavar="SIZE|DEVICE", help="what gguf-auto must fit, such as 90MB or orin-nano-8gb-jp6.2"
    )
    build.add_argument("--tasks", metavar="FILE", help="score the artifacts on JSON rows of `prompt` and `expected`")
    build.add_argument("--device", help="what engines are built for, such as orin-nano-8gb-jp6.2, h100 or cpu")
    build.add_argument("--eval-text", metavar="FILE", help="measure the loss of quality on your own text or chats")
    build.add_argument("--max-kl", metavar="KL", help="fail an artifact whose mean KL divergence is above this")
    build.add_argument(
        "--no-eval", action="store_true", help="skip the gate, which compares each artifact with its source"
    )
    build.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="any option, such as eval.tokens=128; repeatable",
    )
    build.add_argument("-n", "--dry-run", action="store_true", help="list the jobs that would run, and run none")
    build.add_argument("-v", "--verbose", action="store_true", help="show Snakemake's own log")
    build.add_argument("--text-only", action="store_true", help="leave out a vision part where a target can't hold it")
    build.add_argument("--profile", help=PROFILE_HELP)

    inspect = commands.add_parser("inspect", help="say what a model is and what it can become")
    _add_source(inspect)
    commands.add_parser("targets", help="list what can be built, with each target's runtime and bits")

    _add_serving_commands(commands)
    _add_release_commands(commands)
    doctor = commands.add_parser("doctor", help="say what this machine can do, and how to mend what it can't")
    doctor.add_argument(
        "--engines", action="store_true", help="also try every engine builder on a tiny model, and write a report"
    )

    cache = commands.add_parser("cache", help="show, verify or shrink the build cache")
    actions = cache.add_subparsers(dest="action", required=True, metavar="ACTION")
    actions.add_parser("info", help="show where the cache is and what it holds")
    actions.add_parser("verify", help="hash all blobs and images, and remove the damaged ones")
    collect = actions.add_parser("gc", help="remove leftovers, and then the steps least recently used")
    collect.add_argument("--max-size", metavar="SIZE", help="the most that the store keeps, such as 50GB")
    collect.add_argument("--max-age", metavar="AGE", help="the longest that a step stays unused, such as 30d")

    lock = commands.add_parser("lock", help="renew the locks in envs/")
    lock.add_argument("environments", nargs="*", metavar="ENVIRONMENT", help="default: all that have a lock")
    lock.add_argument("--platform", choices=["linux-64", "linux-aarch64"], help="default: this machine's")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    end_quietly_on_interrupt()
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if "--" in words and words[0] in ("build", "reproduce", "serve", "chat") else len(words)
    arguments = _parser().parse_args(words[:cut])
    arguments.passed_flags = words[cut + 1 :]
    try:
        status: int = importlib.import_module(f"weightsmith.cli.{arguments.command}").run(arguments)
    except (UserError, OSError) as error:
        # Imported here because `--help` should not wait for it.
        from weightsmith.host.config.flags import with_flags
        from weightsmith.host.disk_faults import explained

        print(f"error: {with_flags(explained(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status
