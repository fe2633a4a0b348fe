"""Lists the files of a plug-in's directory, and classifies each by whether a snapshot may hold it."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import translate
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_Patterns = tuple[tuple[Path, "GitIgnoreSpec"], ...]
"""Ignore files, each with the directory that its patterns start from."""

IGNORE_FILE = ".paraphignore"
"""It has the syntax of .gitignore, and takes precedence over every rule but the one for secrets."""

CODE_SUFFIXES = frozenset({".py", ".so"})
_SECRET_PATTERNS = (
    *("*.env", ".env*", "*.pem", "*.key", "*.p12", "*.pfx", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *("credentials", "credentials.*", "secrets", "secrets.*", "kaggle.json"),
    *(".netrc", ".pgpass", ".pypirc", ".git-credentials", ".aws", ".ssh", ".gnupg"),
)
_SECRET_NAME = re.compile("|".join(map(translate, _SECRET_PATTERNS)), re.IGNORECASE)
_SKIPPED_NAME = re.compile(
    r".*[\udc80-\udcff].*|"
    r"__pycache__|node_modules|Thumbs\.db|desktop\.ini|.*\.(egg|dist)-info|.*\.pyc|.*~|[0-9a-f]{32}(\.npz|\.json)?"
)
"""Names that are not UTF-8 and so cannot be stored, generated files, and the objects of a store."""
_PRUNING_MARKERS = ("pyvenv.cfg", "conda-meta", "cluster.env")
"""A subdirectory that holds one of these is a Python environment, or the data of `paraph cluster up`."""
_REPORT_INDEX = ".paraph-files"
_IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|tiff?|bmp|gif|webp|hei[cf]|p[bgp]m|pdf)")
_DOCUMENT_SUFFIX = re.compile(
    r"\.(md|rst|tex|bib|aux|bbl|blg|toc|fls|fdb_latexmk|html|svg|eps|docx|pptx|ipynb"
    r"|log|out|err|sh|sbatch|lock|zip|whl|tar|gz|tgz|rar|7z|model|enrolment)"
)
_PARAPH_INPUTS = {
    ".toml": re.compile(rb"^\s*\[+\s*(system|protocol)\b", re.MULTILINE),
    ".csv": re.compile(rb"\A[^\n]*\bwriter\b", re.IGNORECASE),
}
"""Recognises an experiment, and a manifest or a table of claims, scores or verdicts, from its first bytes."""
_HEAD_BYTES = 16_384


class FileKind(Enum):
    DATA = auto()
    """Code, or a file that code may read under a computed name."""
    DOCUMENT = auto()
    """A paper, a log, an archive or an experiment. Such files change often, and code rarely reads them."""
    IMAGE = auto()
    """Possibly a signature from a corpus."""
    IGNORED = auto()
    """Hidden, or matched by .gitignore or .paraphignore."""
    SECRET = auto()


@dataclass(frozen=True)
class _IgnoreRules:
    """The ignore files that apply in a directory."""

    git: _Patterns = ()
    paraph: _Patterns = ()

    def enter_directory(self, directory: Path) -> "_IgnoreRules":
        return _IgnoreRules(
            self.git
            + _read_patterns(directory, ".git/info/exclude")
            + _read_patterns(directory, ".gitignore"),
            self.paraph + _read_patterns(directory, IGNORE_FILE),
        )


def list_files(
    root: Path, should_enter: Callable[[PurePosixPath], bool]
) -> Iterator[tuple[PurePosixPath, FileKind]]:
    """Yield the regular files under `root`, by relative path. Stores, reports and environments are skipped.

    Only the subdirectories for which `should_enter` returns True are listed.
    """
    visited_directories: set[str] = set()

    def visit(directory: Path, rules: _IgnoreRules) -> Iterator[tuple[PurePosixPath, FileKind]]:
        visited_directories.add(os.path.realpath(directory))
        rules = rules.enter_directory(directory)
        for path in _list_entries(directory):
            relative_path = PurePosixPath(path.relative_to(root))
            if path in report_files:
                continue
            if path.is_file():
                yield relative_path, _classify_file(root, path, rules)
                continue
            is_link_cycle = path.is_symlink() and os.path.realpath(path) in visited_directories
            if (
                path.is_dir()
                and not is_link_cycle
                and _is_source_directory(path)
                and should_enter(relative_path)
            ):
                report_files.update(_list_report_files(path))
                yield from visit(path, rules)

    report_files = set(_list_report_files(root))
    return visit(root, _read_parent_rules(root))


def _list_entries(directory: Path) -> list[Path]:
    if not os.access(directory, os.R_OK | os.X_OK):
        return []
    return sorted(path for path in directory.iterdir() if not _SKIPPED_NAME.fullmatch(path.name))


def _is_source_directory(directory: Path) -> bool:
    if directory.name.startswith(".") or not os.access(directory, os.X_OK):
        return False
    holds_run_records = directory.name == "runs" and directory.with_name("plans").is_dir()
    return not holds_run_records and not any((directory / name).exists() for name in _PRUNING_MARKERS)


def _list_report_files(directory: Path) -> list[Path]:
    """Return the files that `--out` wrote here. Each line of the index is a digest, two spaces and a path."""
    index = directory / _REPORT_INDEX
    lines = index.read_text(errors="replace").splitlines() if index.is_file() else []
    return [directory / line.partition("  ")[2] for line in lines]


def _classify_file(root: Path, path: Path, rules: _IgnoreRules) -> FileKind:
    names = [*path.relative_to(root).parts, *(path.resolve().parts[-2:] if path.is_symlink() else ())]
    if any(map(_SECRET_NAME.match, names)):
        return FileKind.SECRET
    is_ignored = _match_patterns(rules.paraph, path)
    if is_ignored is not None:
        return FileKind.IGNORED if is_ignored else FileKind.DATA
    if path.name.startswith(".") or not os.access(path, os.R_OK) or _match_patterns(rules.git, path):
        return FileKind.IGNORED
    suffix = path.suffix.lower()
    if _IMAGE_SUFFIX.fullmatch(suffix):
        return FileKind.IMAGE
    if suffix in _PARAPH_INPUTS:
        with path.open("rb") as file:
            if _PARAPH_INPUTS[suffix].search(file.read(_HEAD_BYTES)):
                return FileKind.DOCUMENT
    return FileKind.DOCUMENT if _DOCUMENT_SUFFIX.fullmatch(suffix) else FileKind.DATA


def _read_parent_rules(root: Path) -> _IgnoreRules:
    """Return the rules of the repository around `root`, or none if it ignores all of `root`."""
    rules = _IgnoreRules()
    repository = next((path for path in (root, *root.parents) if (path / ".git").exists()), root)
    for directory in reversed(root.parents):
        if directory.is_relative_to(repository):
            rules = rules.enter_directory(directory)
    return _IgnoreRules() if _match_patterns(rules.git, root, suffix="/") else rules


def _read_patterns(directory: Path, name: str) -> _Patterns:
    if not (directory / name).is_file():
        return ()
    from pathspec import GitIgnoreSpec

    lines = (directory / name).read_text("utf-8-sig", errors="replace").splitlines()
    return ((directory, GitIgnoreSpec.from_lines(filter(_is_valid_pattern, lines))),)


def _is_valid_pattern(line: str) -> bool:
    """git skips a malformed pattern, such as a lone "!", where pathspec raises an error."""
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _match_patterns(specs: _Patterns, path: Path, suffix: str = "") -> bool | None:
    """Return True if the path is ignored, False if a "!" pattern includes it, and None if nothing matches."""
    for directory, spec in reversed(specs):
        is_ignored = spec.check_file(f"{path.relative_to(directory)}{suffix}").include
        if is_ignored is not None:
            return is_ignored
    return None
