"""Each use case through the command line, the Python API and a cluster, on a small and a large synthetic corpus."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import tomli_w

from benchmarks.cluster import LOCAL_ENV, start_workers
from benchmarks.harness import Measurement, run_paraph, run_python
from benchmarks.snapshots import EXPERIMENT, PROJECT_FILES
from paraph import Lab, draw_corpus
from tests.cluster.servers import ClusterServers
from tests.plugins.projects import write_files

WRITER_COUNTS = 12, 60
INDEPENDENT = {"kind": "writer-independent", "references": [1, 5], "repetitions": 2}
ONE_SPLIT = {"kind": "pairs", "repetitions": 1}
RECOMMENDED = {"preset": "recommended"}
RADON = {"name": "radon", "features": "radon", "angles": [6, 30], "classifier": ["ldf", "qdf"]}
EXPERIMENTS = {
    "`recommended` under `pairs`": ({"kind": "pairs"}, [RECOMMENDED]),
    "`hog` under `hafemann`": ({"kind": "hafemann"}, [{"features": "hog", "classifier": "svm-rbf"}]),
    "`pixel-pca` under `dichotomy`": (
        {"kind": "dichotomy", "repetitions": 2},
        [{"features": "pixel-pca", "classifier": "svm-rbf"}],
    ),
    "Tuning and fusion": (
        INDEPENDENT,
        [RADON | {"tune": ["angles", "classifier"]}, RECOMMENDED, {"fuse": ["radon", "recommended"]}],
    ),
    "`embedding`": (ONE_SPLIT, [{"features": "embedding", "classifier": "logistic"}]),
    "`learned`, with 10 steps": (ONE_SPLIT, [{"preset": "learned", "steps": 10}]),
    "`aligned`, with 10 steps": (ONE_SPLIT, [{"preset": "aligned", "steps": 10}]),
}


@dataclass(frozen=True)
class UseCase:
    """The same work as a command and as a Python statement."""

    name: str
    command: list[object]
    statement: str
    runs_on_cluster: bool = False
    cluster_options: tuple[str, ...] = ()


def iter_experiment_cases(corpus: Path, directory: Path) -> Iterator[UseCase]:
    for index, (name, (protocol, systems)) in enumerate(EXPERIMENTS.items()):
        path = directory / f"{index}.toml"
        path.write_text(tomli_w.dumps({"protocol": protocol, "system": systems}))
        yield _create_run_case(name, path, corpus)

    project = write_files(directory / "project", PROJECT_FILES | {"zones.toml": EXPERIMENT})
    plain = _create_run_case("A plug-in's snapshot", project / "zones.toml", corpus)
    registration = (
        f"import sys; sys.path.append({str(project)!r}); import zones; paraph.register(zones.Zones)"
    )
    yield replace(
        plain,
        command=[*plain.command, "--plug-in", project / "zones.py"],
        statement=f"{registration}; {plain.statement}",
    )
    yield UseCase("`check`", ["check", corpus], f"paraph.check({str(corpus)!r})")


def iter_model_cases(corpus: Path, directory: Path) -> Iterator[UseCase]:
    """Each case uses the files that the earlier ones have written."""
    model, enrolment, claims = (str(directory / name) for name in ("model", "enrolment", "claims.csv"))
    statement = f"paraph.Lab().train('recommended', {str(corpus)!r}).save({model!r})"
    yield UseCase("`train`", ["train", "--corpus", corpus, "--out", model], statement, runs_on_cluster=True)

    load = f"paraph.Model.load({model!r})"
    references = sorted(map(str, corpus.glob("*/genuine/*")))[:5]
    statement = f"{load}.enrol({references}).save({enrolment!r})"
    yield UseCase("`enrol`", ["enrol", model, "--reference", *references, "--out", enrolment], statement)

    questioned = sorted(corpus.glob("*/forged/*"))
    statement = f"{load}.load_enrolment({enrolment!r}).verify_all({list(map(str, questioned))})"
    yield UseCase(
        "`verify`, on every forgery", ["verify", model, *questioned, "--enrolment", enrolment], statement
    )

    rows = ["questioned,references"]
    for path in questioned:
        writer_references = [str(path.parents[1] / f"genuine/{number}.png") for number in range(1, 6)]
        rows.append(f"{path},{'|'.join(writer_references)}")
    Path(claims).write_text("\n".join(rows))
    yield UseCase(
        "`verify --claims`, on every forgery, with the case report",
        ["verify", model, "--claims", claims, "--out", "out"],
        f"{load}.verify_claims({claims!r}, out='out')",
        runs_on_cluster=True,
        cluster_options=("--cluster",),
    )


def _create_run_case(name: str, experiment: Path, corpus: Path) -> UseCase:
    statement = f"lab = paraph.Lab(); lab.report(lab.run({str(experiment)!r}, {str(corpus)!r}), out='out')"
    return UseCase(
        name, ["run", experiment, "--corpus", corpus, "--out", "out"], statement, runs_on_cluster=True
    )


def measure_interfaces(
    iter_use_cases: Callable[[Path, Path], Iterator[UseCase]], directory: Path
) -> Iterator[Measurement]:
    """Yield a row for each use case. Its value is the large corpus's time through the command line."""
    cases_by_corpus = []
    for count in WRITER_COUNTS:
        corpus = directory / str(count) / "corpus"
        draw_corpus(corpus, count, genuine=14, forgeries=6, size=(900, 400))
        cases_by_corpus.append(iter_use_cases(corpus, corpus.parent))
    with (
        closing(ClusterServers(directory)) as servers,
        start_workers(servers.env | {"PARAPH_ALLOW_USER_CODE": "1"}, 2, directory / "worker") as lab,
    ):
        for use_cases in zip(*cases_by_corpus, strict=True):
            rows = [_measure_use_case(case, directory / "client", lab, servers.env) for case in use_cases]
            method = "command / API / cluster: " + "; ".join(
                f"{count} writers {' / '.join(f'{seconds:.1f}' for seconds in row)}"
                for count, row in zip(WRITER_COUNTS, rows, strict=True)
            )
            yield Measurement(use_cases[0].name, rows[-1][0], "s", method)


def _measure_use_case(
    use_case: UseCase, directory: Path, lab: Lab, cluster_env: dict[str, str]
) -> list[float]:
    """Return the seconds through the command line, the Python API and, where it applies, the cluster."""
    usages = [
        run_paraph(*use_case.command, directory=directory / "command", env=LOCAL_ENV),
        run_python("-c", f"import paraph; {use_case.statement}", directory=directory / "api", env=LOCAL_ENV),
    ]
    if use_case.runs_on_cluster:
        command = [*use_case.command, *use_case.cluster_options]
        usages.append(run_paraph(*command, directory=directory / "cluster", env=cluster_env))
        lab.delete(*lab.runs())
    shutil.rmtree(directory)
    return [usage.seconds for usage in usages]
