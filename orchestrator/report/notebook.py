"""The results of a run as the Python API returns them, with DataFrames and figures for a notebook."""

import io
from typing import TYPE_CHECKING, Any

from paraph.orchestrator.evaluation.results import RunResults
from paraph.shared.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from paraph.orchestrator.report.frames import Frames


class Results(RunResults):
    """What a run has finished. `summary` and `trials` are lists of dicts, and `frames` gives DataFrames."""

    @property
    def frames(self) -> "Frames":
        """The summary, trials, intervals and scores as pandas DataFrames."""
        from paraph.orchestrator.report.frames import Frames

        return Frames(self)

    def det_figure(self, **where: Any) -> "Figure":
        """Draw the DET curves of the cells whose columns have these values, as in `det_figure(references=5)`."""
        from paraph.orchestrator.report.labels import label_cells
        from paraph.orchestrator.report.plots.curves import draw_det_curves, has_det_curve
        from paraph.orchestrator.report.plots.style import MAX_SERIES, lay_out_figure, use_report_style

        selected_ids = set(map(id, self.select_cells(where)))
        cells = [
            cell
            for cell in label_cells([self])
            if id(cell.evaluation) in selected_ids and has_det_curve(cell)
        ]
        if not 1 <= len(cells) <= MAX_SERIES:
            raise InputError(
                f"{len(cells)} cells have scores, and a figure takes 1 to {MAX_SERIES} curves. "
                "Choose cells by their columns, as in det_figure(references=5)."
            )
        with use_report_style():
            draft = draw_det_curves("det", "Detection error trade-off", {cell: cell.name for cell in cells})
            figure = lay_out_figure(draft)

        def render_png() -> bytes:
            image = io.BytesIO()
            figure.savefig(image, format="png", dpi=140)
            return image.getvalue()

        # Without this method, a notebook displays a figure only after pyplot has been imported.
        figure._repr_png_ = render_png  # type: ignore[attr-defined]
        return figure
