"""The key of every object in a store. No key contains user-supplied text, except for a validated run name."""

from paraph.shared.records.plan import PlanInputs, PlanRecord, Step

RUNS = "runs/"
PLANS = "plans/"
DRAFTS = "drafts/"
DIGESTS = "digests/"
SCANS = "scans/"
MEASUREMENTS = "measurements/"
ARRAYS = {
    Step.PREPARE: "signatures/",
    Step.FIT: "fits/",
    Step.FEATURES: "features/",
    Step.DISSIMILARITIES: "dissimilarities/",
    Step.MODEL: "systems/",
    Step.ALTERATIONS: "alterations/",
}
WEIGHTS = "weights/"
SNAPSHOTS = "snapshots/"
MODELS = "models/"
"""Only earlier versions write these. An interrupted run may have left some, which `delete` removes."""
RESULTS = "results/"
FAILURES = "failures/"
LOGS = "logs/"
CANCELLED = "cancelled/"
SUBMISSIONS = "submissions/"
COSTS = "costs/"
REDUCTIONS = "reductions/"
REPORTS = "reports/"
VERIFICATIONS = "verifications/"
WORKERS = "workers/"
DELETIONS = "deletions/"
UNFINISHED = "unfinished/"


def get_run_key(name: str) -> str:
    return f"{RUNS}{name}.json"


def get_plan_key(plan_id: str) -> str:
    return f"{PLANS}{plan_id}.npz"


def get_draft_prefix(plan_id: str) -> str:
    """Return the prefix of a draft, of the user's files that it names, and of its failure."""
    return f"{DRAFTS}{plan_id}/"


def get_draft_key(plan_id: str, object_name: str = "draft") -> str:
    return f"{get_draft_prefix(plan_id)}{object_name}.npz"


def get_cancellation_key(plan_id: str) -> str:
    return f"{CANCELLED}{plan_id}"


def get_costs_key(plan_id: str) -> str:
    return f"{COSTS}{plan_id}.npz"


def get_failures_prefix(plan_id: str) -> str:
    return f"{FAILURES}{plan_id}/"


def get_logs_prefix(plan_id: str) -> str:
    return f"{LOGS}{plan_id}/"


def get_reduction_key(plan_id: str, group: int) -> str:
    return f"{REDUCTIONS}{plan_id}/{group}.npz"


def get_reports_prefix(plan_id: str) -> str:
    return f"{REPORTS}{plan_id}/"


def get_submission_key(plan_id: str, submission_id: str) -> str:
    return f"{SUBMISSIONS}{plan_id}/{submission_id}.npz"


def get_digests_key(stamps_digest: str) -> str:
    return f"{DIGESTS}{stamps_digest}.npz"


def get_scans_key(plan: PlanInputs, writer: int) -> str:
    return f"{SCANS}{plan.contents[writer]}.npz"


def get_arrays_key(plan: PlanRecord, computation: int, writer: int | None) -> str:
    """Return the key of a computation's output for one writer. A fit has `writer=None`."""
    step, key = plan.computations[computation].step, plan.computations[computation].key
    digests = plan.compared if step is Step.DISSIMILARITIES else plan.contents
    return format_arrays_key(step, key, "model" if writer is None else digests[writer])


def format_arrays_key(step: Step, computation_key: str, object_name: str) -> str:
    return f"{ARRAYS[step]}{computation_key}/{object_name}.npz"


def get_weights_key(digest: str) -> str:
    return f"{WEIGHTS}{digest}.npz"


def get_snapshot_prefix(digest: str) -> str:
    """Return the prefix of a plug-in's snapshot, and of the records of the other files that it has read."""
    return f"{SNAPSHOTS}{digest}/"


def get_snapshot_key(digest: str) -> str:
    return f"{get_snapshot_prefix(digest)}code.npz"


def get_training_log_key(plan: PlanRecord, fit: int) -> str:
    return format_arrays_key(Step.FIT, plan.computations[fit].key, "log")


def get_checkpoint_key(plan: PlanRecord, fit: int) -> str:
    return format_arrays_key(Step.FIT, plan.computations[fit].key, "checkpoint")


def list_network_keys(plan: PlanRecord, fit: int) -> list[str]:
    """Return the keys of a network's starting weights, training log and checkpoint."""
    keys = [get_training_log_key(plan, fit), get_checkpoint_key(plan, fit)]
    weights_digest = plan.computations[fit].component.weights
    return [get_weights_key(weights_digest), *keys] if weights_digest else keys


def get_results_prefix(plan: PlanRecord) -> str:
    return f"{RESULTS}{plan.study}/"


def get_parent_prefix(key: str) -> str:
    """Return `key` up to and including its last slash."""
    return key[: key.rindex("/") + 1]
