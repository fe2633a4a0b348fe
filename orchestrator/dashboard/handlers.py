"""The request handlers of the Runs page. They use Flower's login, layout and navigation."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath

from flower.app import Flower  # type: ignore[import-untyped]
from flower.views import BaseHandler  # type: ignore[import-untyped]
from tornado.template import Loader, Template
from tornado.web import HTTPError, RequestHandler, StaticFileHandler, authenticated

from paraph.orchestrator.dashboard import views
from paraph.orchestrator.dashboard.evaluation import BackgroundEvaluator
from paraph.orchestrator.execution.monitoring import RunMonitor
from paraph.orchestrator.execution.runs import read_run_record
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.orchestrator.report.output_directory import PAGE_NAME
from paraph.shared.errors import ParaphError
from paraph.shared.store.logs import read_task_log

_DIRECTORY = Path(__file__).parent
_TEMPLATE_PREFIX = "paraph-"
_NAVIGATION_LIST = re.compile(r"<ul[^>]*\bnavbar-nav\b[^>]*>")
_NAVIGATION_ITEM = '{% include "paraph-navigation.html" %}'
_CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".csv": "text/csv; charset=utf-8",
    ".tex": "text/plain; charset=utf-8",
    ".pdf": "application/pdf",
}
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


@contextmanager
def mount_dashboard(flower: Flower, monitor: RunMonitor) -> Iterator[None]:
    """Add the Runs page to `flower`, and keep its data up to date during the block."""
    with closing(BackgroundEvaluator(monitor.store.location)) as evaluator, monitor.refresh_in_background():
        services = {"monitor": monitor, "evaluator": evaluator}
        flower.settings["template_loader"] = _TemplateLoader(flower.settings["template_path"])
        routes = [
            (r"/runs/?", _RunListHandler, services),
            (r"/runs/([^/]+)", _RunHandler, services),
            (r"/runs/([^/]+)/logs/([0-9a-f]+)", _LogHandler, services),
            (r"/runs/([^/]+)/report/(.*)", _ReportHandler, services),
            (r"/static/paraph/(.+)", StaticFileHandler, {"path": _DIRECTORY / "static"}),
        ]
        flower.add_handlers(".*", routes)
        yield


class _TemplateLoader(Loader):
    """Loads Paraph's templates beside Flower's, and adds the link to /runs to Flower's navigation."""

    def _create_template(self, name: str) -> Template:
        if name.startswith(_TEMPLATE_PREFIX):
            source = (_DIRECTORY / "templates" / name.removeprefix(_TEMPLATE_PREFIX)).read_text("utf-8")
        else:
            source = Path(self.root, name).read_text("utf-8")
        if name == "navbar.html":
            source = _NAVIGATION_LIST.sub(lambda match: match[0] + _NAVIGATION_ITEM, source, count=1)
        return Template(source, name=name, loader=self)


class _DashboardHandler(BaseHandler):  # type: ignore[misc]
    def initialize(self, monitor: RunMonitor, evaluator: BackgroundEvaluator) -> None:
        self.monitor, self.evaluator = monitor, evaluator

    def set_default_headers(self) -> None:
        super().set_default_headers()
        self.set_header("X-Frame-Options", "DENY")
        self.set_header("Cache-Control", "no-store")

    def check_xsrf_cookie(self) -> None:
        """Under basic authentication Flower checks only the request's origin. An action needs the token too."""
        super().check_xsrf_cookie()
        RequestHandler.check_xsrf_cookie(self)

    def finish_with_text(self, text: str, status_code: int = 200) -> None:
        """Send a plain text response."""
        self.set_status(status_code)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(text.encode(errors="replace"))


class _RunListHandler(_DashboardHandler):
    @authenticated
    def get(self) -> None:
        entries = self.monitor.list_runs()[::-1]
        self.render("paraph-runs.html", views=views, entries=entries, store_error=self.monitor.store_error)


class _RunHandler(_DashboardHandler):
    @authenticated
    def get(self, name: str) -> None:
        self._render_run(name, self._parse_scope())

    @authenticated
    async def post(self, name: str) -> None:
        action = self.get_argument("action", required=True)
        try:
            if action == "retry":
                await asyncio.to_thread(self.monitor.retry_run, name, self._parse_scope())
            elif action == "cancel":
                await asyncio.to_thread(self.monitor.cancel_run, name)
            else:
                raise HTTPError(400, "action must be retry or cancel.")
        except ParaphError as error:
            self.set_status(409)
            self._render_run(name, Scope(), action_error=str(error))
        else:
            self.redirect(self.request.path, status=303)

    def _render_run(self, name: str, scope: Scope, action_error: str | None = None) -> None:
        entry = self.monitor.get_run(name)
        status, page_number = entry.status, self.get_argument("page", 1, type=int)
        if status is None and entry.error:
            self.set_status(404)
        self.render(
            "paraph-run.html",
            views=views,
            entry=entry,
            status=status,
            scope=scope,
            action_error=action_error,
            failure_page=status and views.select_failures(status.failures, scope, page_number),
            evaluation=self.evaluator.get_evaluation(status) if status and status.trials.total else None,
        )

    def _parse_scope(self) -> Scope:
        repetition, fold = (self.get_argument(axis, type=int) for axis in ("repetition", "fold"))
        return Scope(repetition, fold, self.get_argument("writer", strip=False, escape=False))


class _LogHandler(_DashboardHandler):
    @authenticated
    async def get(self, name: str, log_id: str) -> None:
        store = self.monitor.store
        try:
            record = await asyncio.to_thread(read_run_record, store, name)
            log = await asyncio.to_thread(read_task_log, store, record.plan_id, log_id)
        except ParaphError as error:
            self.finish_with_text(str(error), 404)
        else:
            self.finish_with_text(log.text if log else "The task printed nothing.")


class _ReportHandler(_DashboardHandler):
    @authenticated
    async def get(self, name: str, path: str) -> None:
        entry, path = self.monitor.get_run(name), path or PAGE_NAME
        if entry.status is None:
            return self.finish_with_text(
                entry.error or f"The run {name} is still loading. Reload this page.", 404
            )
        try:
            files = await self.evaluator.render_report(entry.status)
        except ParaphError as error:
            return self.finish_with_text(str(error), 409)
        if path not in files:
            return self.finish_with_text(f"The report of {name} has no file {path!r}.", 404)
        self.set_header("Content-Type", _CONTENT_TYPES[PurePosixPath(path).suffix])
        if path.endswith(".html"):
            # The page may come from the store's cache, so it must not be able to run a script under this login.
            self.set_header("Content-Security-Policy", _REPORT_POLICY)
        self.write(files[path])
        return None
