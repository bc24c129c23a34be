"""Our calibrated GGUF files beside llama.cpp's own with an importance matrix from the same text: size, KL and cost.

    uv run benchmarks/kquants.py FOLDER [--model gpt2] [--kinds q4_k_m,auto-q3_k_m] [--chart FILE]

The kind auto-KIND is gguf-auto at the size of llama.cpp's KIND. Neither evaluation text played a part in tuning. Run it
again in the same folder to add kinds, or after a change of our method: only what has changed is made and measured.
"""

import argparse
import shlex
import statistics
import sys
from pathlib import Path

from gguf import GGUFReader
from tabulate import tabulate

from building import HERE, TEXTS, THREADS, build, image_program, install_peer, linked_folder, made_whole
from chart import Point, draw
from conda_forge import llama_bench, running_ollama
from watching import measure
from weightsmith.base.jsonfiles import Json
from weightsmith.host.files import save_text, scratch_folder
from weightsmith.host.locations import result_folder
from weightsmith.host.store.digests import value_digest
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.targets.gguf.kinds import LOSSLESS, QUANTIZED
from workfolder import CAP_MB, PADDED, WorkFolder, add_folder_arguments, cost_of, in_words

AUTO = "auto-"
KINDS = "q4_k_m,q3_k_m,q2_k,iq3_xxs,auto-q3_k_m"
BREVITAS = ("brevitas==0.13.4", "datasets==5.2.0")
QRONOS_KIND = "q4_0"
SPEED_ROUNDS = 3
QUESTION = "What is the capital of France?"
TITLES = {PADDED: "SmolLM2-135M, padded to 768", "gpt2": "GPT-2"} | {
    size: f"SmolLM2-{size}" for size in ("135M", "360M", "1.7B")
}


def stock_kind(kind: str) -> str:
    return kind.removeprefix(AUTO)


def target_of(kind: str) -> str:
    return "gguf-auto" if kind.startswith(AUTO) else f"gguf-{kind}"


def peer_name(kind: str) -> str:
    return f"llama.cpp {stock_kind(kind)}"


def size_of(entry: Json) -> int:
    return int(entry["quality"]["built-in"]["size_bytes"])


def lossless_file(folder: WorkFolder) -> Path:
    return folder.output(f"gguf-{LOSSLESS}/artifact", "gguf-q4_0") / MODEL_FILE


def run_peer(folder: WorkFolder, kind: str) -> Json:
    """Makes and measures llama.cpp's file. Its paths are short, because the file's header holds them."""
    peers, kind = folder.peer_folder(), stock_kind(kind)
    if not (peers / "imatrix").exists():
        program, variables = image_program("llamacpp-imatrix", "llama-imatrix")
        flags = ["-o", "imatrix.gguf", "-c", "512", "-t", str(THREADS), "--no-ppl", "--parse-special", "--no-escape"]
        with made_whole(peers / "imatrix") as draft:
            (draft / "text.txt").symlink_to(folder.text())
            run = measure([program, "-m", lossless_file(folder), "-f", "text.txt", *flags], draft, variables)
        folder.results["imatrix"] = cost_of(run)
        folder.save()
    if not (peers / kind).exists():
        program, variables = image_program("llamacpp", "llama-quantize")
        with made_whole(peers / kind) as draft:
            files: list[str | Path] = ["--imatrix", "imatrix.gguf", lossless_file(folder), draft / MODEL_FILE]
            run = measure([program, *files, kind.upper(), str(THREADS)], peers / "imatrix", variables)
        folder.files.setdefault(peer_name(kind), {})["cost"] = cost_of(run)
        folder.save()
    return folder.measure(peer_name(kind), f"gguf-{kind}", peers / kind)


def our_options(folder: WorkFolder, kind: str) -> Json:
    if kind.startswith(AUTO):
        return folder.calibrated(fit=size_of(folder.files[peer_name(kind)]))
    return folder.calibrated()


def run_qronos(folder: WorkFolder, flags: str) -> None:
    name, place = f"Qronos {flags}".strip(), folder.peer_folder() / f"qronos-{value_digest(flags)[:8]}"
    if not place.exists():
        python, variables = image_program("reference", "python", install_peer("brevitas", BREVITAS))
        stock = GGUFReader(folder.peer_folder() / QRONOS_KIND / MODEL_FILE).tensors
        q4_1_layers = sum(tensor.tensor_type.name == "Q4_1" for tensor in stock)
        inputs: list[str | Path] = [folder.output("checkpoint"), folder.text(), str(q4_1_layers)]
        with made_whole(place) as draft:
            command: list[str | Path] = [python, HERE / "qronos_peer.py", *inputs, *shlex.split(flags)]
            run = measure(command, logs := Path("logs/qronos"), variables)
            next(logs.glob("*.gguf")).rename(draft / MODEL_FILE)
        folder.files.setdefault(name, {})["cost"] = cost_of(run)
        folder.save()
    # A setting that its exporter lost would be counted against its rounding.
    ours, theirs = (read_header(path)[0] for path in (lossless_file(folder), place / MODEL_FILE))
    needed = ("llama.rope.freq_base", "llama.rope.dimension_count", "llama.attention.layer_norm_rms_epsilon")
    if lost := [key for key in needed if theirs.get(key) != ours[key]]:
        sys.exit(f"Brevitas's file has another {', '.join(lost)} than the model.")
    folder.measure(name, f"gguf-{QRONOS_KIND}", place)


def run_gate(folder: WorkFolder, kind: str) -> None:
    if "gate" not in (checks := folder.files[kind]["checks"]):
        checks["gate"] = cost_of(build(folder.source, [target_of(kind)], {kind: our_options(folder, kind)}, CAP_MB))
        folder.save()


def run_other_builds(folder: WorkFolder, kind: str) -> None:
    """Times both files in one run of conda-forge's llama-bench, taking turns, and has Ollama answer with ours."""
    files = {
        "peer": folder.peer_folder() / stock_kind(kind) / MODEL_FILE,
        "ours": linked_folder(f"{target_of(kind)}/artifact", kind) / MODEL_FILE,
    }
    flags = ("-p", "64", "-n", "32", "-r", "1", "-t", str(THREADS))
    rows = llama_bench([*files.values()] * SPEED_ROUNDS, *flags)
    checks = folder.files[kind]["checks"]
    checks["tokens_a_second"] = {
        f"{side} {activity}": statistics.median(
            row["avg_ts"] for row in rows if row["model_filename"] == str(file) and row[count]
        )
        for activity, count in (("prompt", "n_prompt"), ("generation", "n_gen"))
        for side, file in files.items()
    }
    greedy = {"temperature": 0, "num_predict": 16, "num_thread": THREADS, "num_ctx": 256}
    with scratch_folder(Path.cwd()) as home, running_ollama(home) as ollama:
        ollama.create("ours", result_folder(kind, target_of(kind)).absolute())
        checks["ollama"] = ollama.ask("generate", model="ours", prompt=QUESTION, options=greedy)["response"]
    folder.save()


def is_measured(folder: WorkFolder, name: str) -> bool:
    return bool(folder.files.get(name, {}).get("quality", {}).keys() == TEXTS.keys())


def report(folder: WorkFolder, kinds: list[str]) -> list[str]:
    """Prints the figures that there are, and returns those of our files that are larger than their peer's."""
    pairs = [(kind, peer_name(kind)) for kind in kinds]
    pairs += [(QRONOS_KIND, name) for name in folder.files if name.startswith("Qronos") and QRONOS_KIND in kinds]
    rows, larger = [], []
    for kind, peer in pairs:
        if is_measured(folder, kind) and is_measured(folder, peer):
            theirs, ours = folder.files[peer], folder.files[kind]
            row = [kind, peer, f"{size_of(theirs):,}", f"{size_of(ours):,}"]
            for text in TEXTS:
                their_kl, our_kl = (each["quality"][text]["mean_kl"] for each in (theirs, ours))
                row += [f"{their_kl:.3g}", f"{our_kl:.3g}", f"{our_kl / their_kl:.2f}"]
            rows.append(row)
            if peer == peer_name(kind) and size_of(ours) > size_of(theirs):
                larger.append(kind)
    headers = [
        "Kind",
        "Peer",
        "Its bytes",
        "Ours",
        *(h for text in TEXTS for h in (f"{text}: its KL", "Ours", "Ratio")),
    ]
    if rows:
        print("", tabulate(rows, headers, tablefmt="github", disable_numparse=True), "", sep="\n")
    costs = {"writing the text": folder.results.get("text"), "llama-imatrix": folder.results.get("imatrix")}
    costs |= {peer: folder.files.get(peer, {}).get("cost") for _, peer in pairs}
    for name, cost in costs.items():
        if cost:
            print(f"{name}: {in_words(cost)}")
    for kind in kinds:
        if is_measured(folder, kind):
            folder.print_cost(kind)
            print_checks(folder.files[kind]["checks"])
    return larger


def print_checks(checks: Json) -> None:
    if "gate" in checks:
        print(f"  passed the gate: {in_words(checks['gate'])}")
    if "ollama" in checks:
        speeds = ", ".join(f"{name} {speed:.1f}" for name, speed in checks["tokens_a_second"].items())
        print(f"  tokens a second in conda-forge's llama.cpp: {speeds}\n  Ollama answers {checks['ollama']!r}")


def chart(folder: WorkFolder, kinds: list[str]) -> str:
    def point(name: str, kind: str) -> Point:
        entry = folder.files[name]
        mean_kl = statistics.fmean(each["mean_kl"] for each in entry["quality"].values())
        return Point(stock_kind(kind).upper(), size_of(entry) / 1e6, mean_kl)

    if missing := [name for kind in kinds for name in (kind, peer_name(kind)) if not is_measured(folder, name)]:
        sys.exit(f"The chart lacks {', '.join(missing)}. Run again without --peers-only and --report-only.")
    model = folder.results["model"]
    return draw(
        TITLES.get(model, Path(model).name),
        theirs=list({point(peer_name(kind), kind) for kind in kinds}),
        ours=[point(kind, kind) for kind in kinds if not kind.startswith(AUTO)],
        auto=[point(kind, kind) for kind in kinds if kind.startswith(AUTO)],
    )


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_folder_arguments(parser, PADDED)
    parser.add_argument("--kinds", type=lambda text: text.split(","), default=KINDS, help=f"(default: {KINDS})")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--peers-only", action="store_true", help="make the text and the peers' files, and none of ours")
    part.add_argument("--report-only", action="store_true", help="make nothing, and show the figures that there are")
    parser.add_argument("--gate", action="store_true", help="take our files through the whole gate too")
    parser.add_argument("--other-builds", action="store_true", help="run ours in conda-forge's llama.cpp and Ollama")
    parser.add_argument(
        "--qronos",
        action="append",
        nargs="?",
        const="",
        default=[],
        metavar="FLAGS",
        help=f"add Brevitas's Qronos as a peer of {QRONOS_KIND}; --qronos='--qronos-alpha=1e-3' changes its settings",
    )
    parser.add_argument("--chart", type=lambda text: Path(text).absolute(), metavar="FILE", help="write an SVG")
    arguments = parser.parse_args()
    if unknown := [kind for kind in arguments.kinds if stock_kind(kind) not in QUANTIZED]:
        parser.error(f"llama-quantize makes no {', '.join(unknown)}. It makes {', '.join(QUANTIZED)}.")
    if arguments.qronos and QRONOS_KIND not in arguments.kinds:
        parser.error(f"--qronos needs {QRONOS_KIND} among the --kinds.")
    return arguments


def main() -> None:
    arguments = read_arguments()
    folder = WorkFolder(arguments.folder, arguments.model, arguments.tokens)
    if not arguments.report_only:
        for kind in arguments.kinds:
            run_peer(folder, kind)
            if arguments.peers_only:
                continue
            folder.build(kind, target_of(kind), our_options(folder, kind))
            if arguments.gate:
                run_gate(folder, kind)
            if arguments.other_builds:
                run_other_builds(folder, kind)
        for flags in arguments.qronos:
            run_qronos(folder, flags)
    larger = report(folder, arguments.kinds)
    if arguments.chart:
        save_text(arguments.chart, chart(folder, arguments.kinds))
    if larger:
        sys.exit(f"Ours has more bytes than llama.cpp's: {', '.join(larger)}.")


if __name__ == "__main__":
    main()
