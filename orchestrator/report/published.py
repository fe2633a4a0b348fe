"""Published figures: for a run's corpus and protocol, and from the two papers whose methods are built in."""

from dataclasses import dataclass

from paraph.orchestrator.evaluation.cells import Row
from paraph.orchestrator.report import caveats
from paraph.orchestrator.report.labels import Benchmark, LabelledCell
from paraph.shared.records.measures import Measure
from paraph.workers.protocols.writer_dependent import SETTINGS, WriterDependent


@dataclass(frozen=True)
class PublishedRate:
    system: str
    source: str
    is_second_hand: bool
    value_pct: float
    deviation_pct: float | None = None


@dataclass(frozen=True)
class Paper:
    """A paper whose figures come from a corpus other than the user's."""

    authors: str
    corpus: str
    remark: str


_ZHANG = "Zhang et al., 2026, arXiv:2611.07810"
_HAFEMANN_2017 = "Hafemann, Sabourin and Oliveira, 2017, arXiv:1705.05787"
_HAFEMANN_2018 = "Hafemann, Oliveira and Sabourin, 2018, arXiv:1804.00448"
_PROTOCOL_MEASURES = {"pairs": Measure.EER, "hafemann": Measure.WRITER_EER, "utsig": Measure.EER}
_PROTOCOL_REMARKS = {
    "pairs": "The published EERs are interpolated where FAR and FRR cross, and ours are taken where they are nearest.",
    "hafemann": "The published systems see grey levels.",
    "utsig": "It is not confirmed that the published EERs use one threshold for all writers.",
}


def _cite_signets(signet_pct: float, htc_signet_pct: float) -> list[PublishedRate]:
    return [
        PublishedRate("SigNet (2017)", _ZHANG, True, signet_pct),
        PublishedRate("HTCSigNet (2025)", _ZHANG, True, htc_signet_pct),
    ]


def _cite_sig_diffuser(value_pct: float, deviation_pct: float) -> PublishedRate:
    return PublishedRate("SigDiffuser (2026, a preprint)", _ZHANG, False, value_pct, deviation_pct)


def _cite_hafemann_2017(value_pct: float) -> PublishedRate:
    return PublishedRate("Hafemann et al. (2017)", _HAFEMANN_2017, False, value_pct)


_PUBLISHED_RATES: dict[tuple[str, str | None], list[PublishedRate]] = {
    ("pairs", "CEDAR"): [_cite_sig_diffuser(6.92, 5.88)],
    ("pairs", "Hindi"): [*_cite_signets(15.36, 4.63), _cite_sig_diffuser(3.13, 0.33)],
    ("pairs", "Bengali"): [*_cite_signets(13.89, 8.52), _cite_sig_diffuser(1.85, 0.46)],
    ("pairs", "UTSig"): [*_cite_signets(47.08, 28.93), _cite_sig_diffuser(23.48, 1.81)],
    ("hafemann", "CEDAR"): [
        _cite_hafemann_2017(4.63),
        PublishedRate("Hafemann et al. (2018, fine-tuned, 10 references)", _HAFEMANN_2018, False, 2.33),
    ],
    ("hafemann", "MCYT"): [_cite_hafemann_2017(2.87)],
    ("hafemann", "GPDS-300"): [_cite_hafemann_2017(1.69)],
    ("utsig", "UTSig"): [
        PublishedRate("Soleimani et al.", "Soleimani, Fouladi and Araabi, arXiv:1603.03235", True, 29.71),
        PublishedRate("Mersa et al.", "Mersa et al.", True, 9.80),
    ],
}

PAPERS = {
    "references": Paper(
        "Swanepoel and Coetzer",
        "Dolfing’s, 51 writers",
        "They are from that paper’s Table 1, which averages over folds.",
    ),
    "setting": Paper(
        "Nguyen et al.",
        "GPDS, 160 writers",
        "Only those that the paper’s text states are given. Its abstract names no setting or features for 17.78; "
        "it is placed by the FARR quoted with it.",
    ),
}
"""By the condition that each paper varies."""

_SWANEPOEL_METHOD = {
    "features": "radon",
    "length": 128,
    "matcher": "dtw",
    "band": None,
    "normalisation": "writer",
}
_SWANEPOEL_REFERENCES = (1, 3, 5, 7, 9, 11, 13, 15)
_SWANEPOEL_TABLE_1 = {
    ("ldf", 2): (27.28, 23.08, 17.08, 13.20, 10.73, 9.24, 8.31, 7.92),
    ("ldf", 3): (28.30, 21.95, 17.74, 14.34, 11.79, 10.40, 9.96, 9.11),
    ("ldf", 30): (29.29, 14.95, 12.44, 9.03, 6.90, 5.86, 5.09, 4.54),
    ("ldf", 60): (30.52, 14.65, 12.75, 9.07, 6.92, 6.14, 5.34, 4.59),
    ("ldf", 90): (30.92, 16.71, 12.63, 9.09, 7.32, 6.21, 5.42, 4.84),
    ("ldf", 180): (30.38, 17.56, 13.84, 9.60, 7.46, 6.53, 5.83, 5.23),
    ("qdf", 2): (28.75, 22.68, 17.64, 13.95, 11.31, 10.38, 9.92, 9.25),
    ("qdf", 3): (29.36, 21.99, 18.35, 15.36, 13.64, 11.63, 10.90, 10.38),
    ("qdf", 30): (28.81, 22.23, 16.98, 11.92, 7.48, 6.09, 5.33, 4.93),
    ("qdf", 60): (31.41, 26.99, 21.52, 14.90, 9.58, 7.80, 6.44, 6.61),
    ("qdf", 90): (32.56, 30.30, 24.80, 18.19, 12.03, 10.33, 8.08, 8.54),
    ("qdf", 180): (35.98, 33.66, 29.71, 24.69, 18.29, 16.91, 13.32, 15.46),
}
_PAPER_RATES: dict[tuple[object, ...], float] = {
    (Measure.DER, "mdf-r", "svm-rbf", "II"): 17.78,
    (Measure.FARR, "mdf-r", "svm-rbf", "II"): 0.16,
    (Measure.DER, "mdf-r", "svm-rbf", "IV"): 11.89,
    (Measure.DER, "mdf-r", "rbf-net", "II"): 22.87,
    (Measure.DER, "mdf-r", "rbf-net", "IV"): 12.72,
    (Measure.DER, "emdf", "rbf-net", "IV"): 9.21,
    **{
        (Measure.FOLD_EER, angles, classifier, references): rate
        for (classifier, angles), rates in _SWANEPOEL_TABLE_1.items()
        for references, rate in zip(_SWANEPOEL_REFERENCES, rates, strict=True)
    },
}


@dataclass(frozen=True)
class PublishedComparison:
    """The cells of one benchmark, best first, and the published rates for the same corpus and protocol."""

    benchmark: Benchmark
    cells: list[LabelledCell]
    published_rates: list[PublishedRate]

    @property
    def measure(self) -> Measure:
        """The measure that the sources report."""
        return _PROTOCOL_MEASURES[self.benchmark.protocol]

    @property
    def approximations(self) -> list[str]:
        """Sentences on how the runs differ from the published experiments."""
        notes = (note for cell in self.cells for note in cell.results.plan.notes)
        return [_PROTOCOL_REMARKS[self.benchmark.protocol], *dict.fromkeys(notes)]

    @property
    def rows(self) -> list[Row]:
        """The rows of published.csv."""
        rows = []
        for cell in self.cells:
            deviation = cell.evaluation.deviations.get(self.measure)
            rate = PublishedRate(
                cell.system, "this work", False, cell.evaluation.rates[self.measure], deviation
            )
            rows.append(self._build_row(rate, cell, caveats.list_footnotes([cell]) + self.approximations))
        return rows + [self._build_row(rate, self.cells[0], []) for rate in self.published_rates]

    def _build_row(self, rate: PublishedRate, cell: LabelledCell, notes: list[str]) -> Row:
        return cell.key_columns | {
            "system": rate.system,
            "source": rate.source,
            "second_hand": rate.is_second_hand,
            "measure": self.measure.column,
            "value_pct": rate.value_pct,
            "sd_pct": rate.deviation_pct,
            "notes": " ".join(notes) or None,
        }


def compare_with_published(cells: list[LabelledCell]) -> list[PublishedComparison]:
    """Return a comparison for each benchmark whose protocol recognises a whole corpus with published rates."""
    comparisons: dict[Benchmark, PublishedComparison] = {}
    for results in dict.fromkeys(cell.results for cell in cells):
        protocol = results.plan.protocol
        rates = _PUBLISHED_RATES.get((protocol.kind, protocol.match_published_corpus(results.plan.dataset)))
        if not rates:
            continue
        for cell in cells:
            if cell.results is results and _PROTOCOL_MEASURES[protocol.kind] in cell.evaluation.rates:
                empty = PublishedComparison(cell.benchmark, [], rates)
                comparisons.setdefault(cell.benchmark, empty).cells.append(cell)
    for comparison in comparisons.values():
        comparison.cells.sort(key=lambda cell: (cell.rank[0], cell.evaluation.rates[comparison.measure]))
    return list(comparisons.values())


def get_paper_rate(cell: LabelledCell, measure: Measure) -> float | None:
    """Return the rate in percent that one of `PAPERS` gives for the cell's method, whatever the system's name."""
    columns, protocol = cell.evaluation.columns, cell.results.plan.protocol
    if columns.get("pca"):
        return None
    if isinstance(protocol, WriterDependent):
        # A user's own setting may have the name of one of the paper's, and other counts.
        if SETTINGS.get(str(cell.condition)) not in protocol.setting:
            return None
        return _PAPER_RATES.get((measure, columns.get("features"), columns.get("classifier"), cell.condition))
    if protocol.kind != "writer-independent":
        return None
    if any(columns.get(column) != value for column, value in _SWANEPOEL_METHOD.items()):
        return None
    return _PAPER_RATES.get((measure, columns["angles"], columns["classifier"], cell.condition))
