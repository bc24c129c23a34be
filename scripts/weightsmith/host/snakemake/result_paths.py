"""What lets a rule or the command line ask for a result's folder, or for any path in it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.host.config.targets import TARGETS
from weightsmith.host.locations import HANDOFF, NO_SUCH_FILE, RESULTS, found_marker, work
from weightsmith.host.ownership import made_in, report_paths
from weightsmith.host.plan.orders import filed
from weightsmith.host.plan.plan import HANDOFF_RESULT
from weightsmith.host.plan.wiring import one_of, one_of_targets
from weightsmith.host.snakemake.run import Run
from weightsmith.records.evaluation import EVALUATION
from weightsmith.records.orders import FindOrder
from weightsmith.records.provenance import PROVENANCE
from weightsmith.targets.gguf.kinds import split_size


class ResultPaths:
    """The methods that take wildcards are the inputs and parameters of rules/release.smk and rules/report.smk."""

    def __init__(self, run: Run) -> None:
        self._run, self._plan = run, run.plan
        self._manifests = {run.plan.folder_of(*pair): manifest for pair, manifest in run.plan.outputs().items()}

    def folders(self) -> list[str]:
        """Returns the folder of each result and hand-off that the config asks for."""
        return list(map(str, self._manifests))

    def pattern(self) -> str:
        """Returns a wildcard constraint. It matches targets that the config lacks too, so that they can be refused."""
        handoffs = one_of(str(folder) for folder in self._manifests if folder.parent == HANDOFF)
        return f"(?:{RESULTS}/(?:{one_of(self._plan.models)})/(?:{one_of_targets(TARGETS)})|{handoffs})(?:/.*)?"

    def evidence(self, wildcards: Any) -> str:
        """Returns the file that stands for a path: a folder's manifest, or the marker that the path was found.

        Snakemake makes a missing file only if something after it is missing too. But an earlier result stays while
        its successor is unfinished, so each of these is forced when it is missing.
        """
        path = Path(wildcards.path)
        folder, marker = _folder_of(path), found_marker(wildcards.path)
        if self._is_the_users(path):
            return NO_SUCH_FILE
        if not path.exists():
            self._run.absent_paths.add(path)
        if (manifest := self._manifests.get(folder)) and not (Path(manifest).exists() and folder.exists()):
            self._run.force(manifest)
        if manifest and path == folder:
            return manifest
        if not (manifest and path.exists() and Path(marker).exists()):
            self._run.force(marker)
        return marker

    def manifest(self, wildcards: Any) -> list[str]:
        """Returns the manifest of the result that a path lies in, if the config asks for that result."""
        manifest = self._manifests.get(_folder_of(Path(wildcards.path)))
        return [manifest] if manifest else []

    def unless_finished(self, wildcards: Any) -> list[str]:
        """Returns an input that takes a finished result's job out of the graph, if the cache has dropped its steps.

        Snakemake would else make all those again, as soon as another result needs one of them.
        """
        name, _, target = (wildcards.get("pair") or wildcards.model).partition("/")
        manifest = work(f"{target}/result" if target else HANDOFF_RESULT, name)
        return [NO_SUCH_FILE] if self._run.stands_alone(manifest) else []

    def order(self, wildcards: Any) -> str:
        """Files the order to look for a path, with the reason if the config makes no such result."""
        folder, refusal = _folder_of(Path(wildcards.path)), ""
        if folder not in self._manifests:
            name, target = folder.parts[1:]
            if target in self._plan.models[name].deferred:
                refusal = f"{folder} can only be built on its Jetson. Here, ask for {HANDOFF / name}."
            elif sized := [each for each in self._plan.models[name].targets if split_size(each)[0] == target]:
                refusal = f"{target} has one result for each size. Ask for {folder.with_name(sized[0])}."
            else:
                refusal = f"The config does not ask for {folder}. Add {target} to models.{name}.targets."
        return filed(FindOrder(wildcards.path, str(folder), refusal))

    def report(self, wildcards: Any) -> list[str]:
        """Returns the report's files, unless a rule of the user's makes one of them."""
        paths = list(map(str, report_paths().values()))
        # A comparison writes it at its end.
        return [] if self._run.is_made_by_user(*paths) or self._plan.comparison.files else paths

    def reported(self, wildcards: Any) -> Iterable[str]:
        """Returns the manifests that the report waits for."""
        return list(self._manifests.values()) if self.report(wildcards) else [NO_SUCH_FILE]

    def _is_the_users(self, path: Path) -> bool:
        """A rule's output is deleted before its job, so ours are never left to one. Snakemake names both rules."""
        folder, made = _folder_of(path), {}
        with suppress(UserError):
            made = made_in(folder)
        if folder not in self._manifests and not made:
            return folder.exists() or self._run.is_made_by_user(path)
        is_ours = str(path.relative_to(folder)) in {".", EVALUATION, PROVENANCE, *made}
        return not is_ours and self._run.is_made_by_user(path)


def _folder_of(path: Path) -> Path:
    return Path(*path.parts[: 2 if path.is_relative_to(HANDOFF) else 3])
