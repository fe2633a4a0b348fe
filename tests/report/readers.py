"""Reads the files of a report."""

import csv
import html
import re
from fnmatch import fnmatch

import pypdfium2

from paraph.shared.store import open_store
from paraph.shared.store.results import list_results, load_results, save_results


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_page_text(directory):
    page = re.sub(r"<style.*?</style>", "", (directory / "report.html").read_text("utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def read_compact_text(path):
    """Return the text of a PDF figure or a text file without white space, so that line breaks do not matter."""
    if path.suffix == ".pdf":
        text = pypdfium2.PdfDocument(path)[0].get_textpage().get_text_range().replace("\ufffe", "-")
    else:
        text = path.read_text("utf-8").replace(r"\allowbreak{}", "")
    return re.sub(r"\s", "", text)


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}


def delete_splits(store_directory, run, pattern):
    """Remove the results of the splits whose keys match the glob `pattern`, from objects that hold other splits too."""
    store, plan = open_store(str(store_directory)), run.plan
    splits_by_key = {split.key: index for index, split in enumerate(plan.splits)}
    systems_by_key = {system.key: index for index, system in enumerate(plan.systems)}
    for key in {
        listed.key for listed in list_results(store, plan) if fnmatch(plan.splits[listed.split].key, pattern)
    }:
        content = load_results(store, plan, key)
        store.delete(key)
        for split_key, (header, scores) in content.items():
            if not fnmatch(split_key, pattern):
                systems = [systems_by_key[system_key] for system_key in header.thresholds]
                save_results(store, plan, systems, {splits_by_key[split_key]: (header, scores)}, set())
