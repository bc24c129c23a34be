"""The `weightsmith` command."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from weightsmith.base.errors import UserError
from weightsmith.host.start import end_quietly_on_interrupt, keep_bytecode
from weightsmith.records.version import VERSION

SOURCE_HELP = (
    "org/name[@revision], a huggingface.co address, a local file or folder, or URLs that end in #sha256=DIGEST"
)
BASE_HELP = "the base model of a LoRA adapter (default: the one that it names)"
PROFILE_HELP = "jetson, cuda, slurm, or a Snakemake profile of your own"
PUBLISHED = "hf://org/name[@branch][/folder] or oci://REGISTRY/NAME:TAG"
TO_SNAKEMAKE = "Flags after `--` go to Snakemake."
STATUSES = f"The exit status is 3 if a budget was missed, and 1 for any other failure. {TO_SNAKEMAKE}"

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def _add_command(commands: Commands, name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
    return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", epilog=epilog)


def _add_source(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", nargs="+", metavar="SOURCE", help=SOURCE_HELP)
    command.add_argument("--base", metavar="SOURCE", help=BASE_HELP)


def _add_settings(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="set any option, as in eval.tokens=128; repeatable",
    )
    command.add_argument("--json", type=Path, metavar="FILE", help="write each file's figures there, also on a failure")


def _add_measuring(group: "argparse._ArgumentGroup") -> None:
    group.add_argument("--tasks", metavar="FILE", help="score your own task: JSON rows of `prompt` and `expected`")
    group.add_argument("--eval-text", metavar="FILE", help="measure the loss of quality on your own text or chats")
    group.add_argument("--max-kl", metavar="KL", help="a budget: the highest mean KL divergence from the source")
    group.add_argument(
        "--max-task-drop", metavar="SHARE", help="a budget: how far the score may fall below the source's, as in 0.05"
    )
    group.add_argument("--min-task-score", metavar="SHARE", help="a budget: the lowest score that will do, as in 0.9")


def _add_compare_command(commands: Commands) -> None:
    compare = _add_command(commands, "compare", "measure any files side by side, and recommend one", STATUSES)
    compare.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a result, a published address, or anyone's GGUF, ONNX or Hugging Face model, local or on the Hub",
    )
    compare.add_argument(
        "--source",
        help="the model that they were made from (default: none; they are scored on --tasks, against the first)",
    )
    compare.add_argument("--base", metavar="SOURCE", help=BASE_HELP)
    _add_settings(compare)
    _add_measuring(compare.add_argument_group("measuring"))
    compare.add_argument("--profile", help=PROFILE_HELP)


def _add_build_command(commands: Commands) -> None:
    build = _add_command(commands, "build", "convert a model, check it, and write it to results/", STATUSES)
    _add_source(build)
    build.add_argument(
        "--to",
        required=True,
        metavar="T[,T...]",
        help="the targets to build, such as q4_k_m,onnx-int4; `weightsmith targets` lists them",
    )
    build.add_argument("--name", help="the folder in results/ (default: the source's name)")
    _add_settings(build)

    converting = build.add_argument_group("converting")
    converting.add_argument(
        "--calibrate",
        nargs="?",
        const=True,
        metavar="TEXT",
        help="lose less quality at the same size, by calibrating on a file of text or chats (default: the model "
        "writes its own)",
    )
    converting.add_argument(
        "--fit",
        metavar="SIZE|DEVICE",
        help="what gguf-auto must fit: 90MB, orin-nano-8gb-jp6.2, or several: 71MB,78MB. "
        "`smallest` finds the smallest file that meets the budgets",
    )
    converting.add_argument("--device", help="the device to build engines for: orin-nano-8gb-jp6.2, h100, cpu")
    converting.add_argument("--leave", metavar="SIZE", help="memory to leave for the device's other programs: 1.5GB")
    converting.add_argument(
        "--draft",
        metavar="KIND|SOURCE",
        help="speculative decoding for an engine: mtp, ngram, none, or a small model (default: mtp, if it has that)",
    )
    converting.add_argument("--text-only", action="store_true", help="convert a vision model's language model alone")

    checking = build.add_argument_group("the gate, which compares each converted model with its source")
    _add_measuring(checking)
    checking.add_argument("--no-eval", action="store_true", help="skip the gate, so that nothing is checked")

    running = build.add_argument_group("running")
    running.add_argument("--profile", help=PROFILE_HELP)
    running.add_argument("-n", "--dry-run", action="store_true", help="list the jobs that would run, and run none")
    running.add_argument("-v", "--verbose", action="store_true", help="show Snakemake's own log")


def _add_release_commands(commands: Commands) -> None:
    verify = _add_command(commands, "verify", "check a result's files against the digests in its provenance.json")
    verify.add_argument(
        "folder", type=Path, metavar="FOLDER", help="a result, a bundle, a published repository, or a GGUF in one"
    )
    verify.add_argument("checks", nargs="*", type=Path, metavar="CHECK", help="a bundle's check.json from a board")
    verify.add_argument("--key", type=Path, help="the publisher's public key, which must have signed it")

    reproduce = _add_command(
        commands, "reproduce", "build a result again from its provenance.json, and compare the two", TO_SNAKEMAKE
    )
    reproduce.add_argument("records", nargs="+", metavar="RECORD", help=f"a provenance.json, its folder, {PUBLISHED}")
    reproduce.add_argument(
        "--source",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="a local model or text that the result was made from; repeatable",
    )
    reproduce.add_argument(
        "--measure",
        action="store_true",
        help="also measure the quality again, and compare it with the recorded figures",
    )
    reproduce.add_argument("--profile", help=PROFILE_HELP)

    audit = _add_command(commands, "audit", "say whether a GGUF file comes from the model that it claims")
    audit.add_argument("file", type=Path, metavar="FILE", help="a GGUF file from any tool, or the first of its parts")
    audit.add_argument("--source", nargs="+", required=True, help=SOURCE_HELP)
    audit.add_argument("--base", metavar="SOURCE", help=BASE_HELP)

    publish = _add_command(
        commands, "publish", "put checked results on the Hugging Face Hub, in a registry or in a folder"
    )
    publish.add_argument(
        "folder", type=Path, metavar="FOLDER", help="results/NAME for all its GGUF files, or one result's folder"
    )
    publish.add_argument("destination", metavar="DESTINATION", help=f"a folder, {PUBLISHED}")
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


def _add_serving_commands(commands: Commands) -> None:
    epilog = "Flags after `--` go to the server. Clients must send the key in WEIGHTSMITH_API_KEY, if that is set."
    serve = _add_command(commands, "serve", "start an OpenAI-compatible server for a result or a GGUF", epilog)
    serve.add_argument("--port", type=int, default=8080, metavar="N", help="default: 8080; 0 takes any that is free")
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: this machine only)")
    chat = _add_command(commands, "chat", "talk to a result or a GGUF in the terminal", epilog)
    for command in (serve, chat):
        command.add_argument(
            "result", type=Path, metavar="RESULT", help="a gguf-* or engine-* result, or any GGUF file"
        )
        command.add_argument("--image", help="the image that an engine was built in, if that was one of your own")


def _add_bundle_command(commands: Commands) -> None:
    bundle = _add_command(commands, "bundle", "pack a llama.cpp engine as one folder that checks and installs itself")
    bundle.add_argument("result", type=Path, metavar="RESULT", help="an engine-llamacpp-* result")
    bundle.add_argument("destination", type=Path, metavar="DESTINATION", help="a new folder, or a .tar or .tar.gz file")


def _add_cache_command(commands: Commands) -> None:
    cache = _add_command(commands, "cache", "show, limit, verify or shrink the build cache")
    actions = cache.add_subparsers(dest="action", metavar="ACTION")
    _add_command(actions, "info", "show where the cache is, what it holds and its limit (the default)")
    limit = _add_command(actions, "limit", "set how much the cache keeps of what it can make again")
    limit.add_argument(
        "size", nargs="?", metavar="SIZE", help="such as 50GB; auto for a share of the disk; none to drop nothing"
    )
    _add_command(actions, "verify", "hash all blobs and images, and remove the damaged ones")
    collect = _add_command(actions, "gc", "remove temporary files, and then the cached steps that are worth least")
    collect.add_argument("--max-size", metavar="SIZE", help="the most that the store keeps, such as 50GB")
    collect.add_argument("--max-age", metavar="AGE", help="the longest that a step stays unused, such as 30d")
    collect.add_argument(
        "--any-download", action="store_true", help="let these also remove downloads that may not be had again"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="weightsmith",
        description="Converts a language model for llama.cpp, ONNX Runtime, MLX, vLLM, TensorRT-LLM or MLC, "
        "and checks the result against the original.",
        epilog="To begin: weightsmith build HuggingFaceTB/SmolLM2-135M-Instruct --to q4_k_m",
    )
    parser.add_argument("--version", action="version", version=f"weightsmith {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    _add_build_command(commands)
    _add_compare_command(commands)
    inspect = _add_command(commands, "inspect", "show a model's architecture, its possible targets and their sizes")
    _add_source(inspect)
    _add_command(commands, "targets", "list what can be built, with each target's runtime and bits")

    _add_serving_commands(commands)
    _add_bundle_command(commands)
    _add_release_commands(commands)
    doctor = _add_command(
        commands, "doctor", "check this machine's GPU and containers, and say how to fix what is missing"
    )
    doctor.add_argument(
        "--engines", action="store_true", help="also try every engine builder on a tiny model, and write a report"
    )

    _add_cache_command(commands)

    lock = _add_command(commands, "lock", "renew the package locks in envs/ (for developers)")
    lock.add_argument("environments", nargs="*", metavar="ENVIRONMENT", help="default: all that have a lock")
    lock.add_argument("--platform", choices=["linux-64", "linux-aarch64"], help="default: this machine's")
    return parser


def _hide_api_keys(words: list[str], *, is_own_process: bool) -> list[str]:
    """Moves --api-key into the environment. Only starting anew takes it off this process's command line."""
    # Imported here because only a server has a key.
    from weightsmith.evaluate.runtimes.serving import KEY_VARIABLE
    from weightsmith.host.serving.keys import split_off_keys

    others, keys = split_off_keys(words)
    if keys:
        os.environ[KEY_VARIABLE] = ",".join(keys)
        if is_own_process:
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1 : -len(words)], *others])
    return others


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status. A user's error is printed without a traceback."""
    end_quietly_on_interrupt()
    keep_bytecode()
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] in (["serve"], ["chat"]):
        words = _hide_api_keys(words, is_own_process=argv is None)
    cut = (
        words.index("--")
        if "--" in words and words[0] in ("build", "compare", "reproduce", "serve", "chat")
        else len(words)
    )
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
