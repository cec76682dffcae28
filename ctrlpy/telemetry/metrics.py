"""Every metric, in prometheus-client's default registry so that users' own appear beside them.

Names without the `ctrlpy_` prefix are controller-runtime's, with its labels.
"""

from prometheus_client import Counter, Gauge, Histogram

_DECADES = [float(f"1e{exponent}") for exponent in range(-8, 4)]
_PASS_SECONDS = [
    *(0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5),
    *(0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5),
    *(6, 7, 8, 9, 10, 15, 20, 25, 30, 40, 50, 60),
]
_CONTROLLER = ["controller"]
_QUEUE = ["name", "controller"]

RECONCILES = Counter(
    "controller_runtime_reconcile_total", "Passes, by outcome.", ["controller", "result"]
)
RECONCILE_ERRORS = Counter(
    "controller_runtime_reconcile_errors_total", "Passes that failed.", _CONTROLLER
)
TERMINAL_ERRORS = Counter(
    "controller_runtime_terminal_reconcile_errors_total",
    "Passes that failed and are not retried.",
    _CONTROLLER,
)
RECONCILE_TIMEOUTS = Counter(
    "controller_runtime_reconcile_timeouts_total", "Passes cut off by their timeout.", _CONTROLLER
)
RECONCILE_SECONDS = Histogram(
    "controller_runtime_reconcile_time_seconds",
    "How long a pass ran.",
    _CONTROLLER,
    buckets=_PASS_SECONDS,
)
MAX_WORKERS = Gauge(
    "controller_runtime_max_concurrent_reconciles", "Passes that may run at once.", _CONTROLLER
)
ACTIVE_WORKERS = Gauge("controller_runtime_active_workers", "Passes running now.", _CONTROLLER)

QUEUE_DEPTH = Gauge("workqueue_depth", "Keys waiting for a worker.", _QUEUE)
QUEUE_ADDS = Counter("workqueue_adds_total", "Keys queued.", _QUEUE)
QUEUE_RETRIES = Counter("workqueue_retries_total", "Keys queued again after a failure.", _QUEUE)
QUEUE_WAIT_SECONDS = Histogram(
    "workqueue_queue_duration_seconds", "How long a key waited.", _QUEUE, buckets=_DECADES
)
QUEUE_WORK_SECONDS = Histogram(
    "workqueue_work_duration_seconds", "How long a worker held a key.", _QUEUE, buckets=_DECADES
)
QUEUE_UNFINISHED_SECONDS = Gauge(
    "workqueue_unfinished_work_seconds", "Summed age of the work in progress.", _QUEUE
)
QUEUE_LONGEST_SECONDS = Gauge(
    "workqueue_longest_running_processor_seconds", "Age of the oldest work in progress.", _QUEUE
)

REQUESTS = Counter(
    "rest_client_requests_total", "Requests to the API server.", ["code", "method", "host"]
)
LEADER = Gauge("leader_election_master_status", "1 while this replica holds the Lease.", ["name"])

CACHE_OBJECTS = Gauge("ctrlpy_cache_objects", "Objects held in the cache.", ["kind"])
CACHE_BYTES = Gauge("ctrlpy_cache_bytes", "Size of the cached objects' JSON.", ["kind"])
WATCH_RESTARTS = Counter(
    "ctrlpy_watch_restarts_total",
    "Watches that broke off, routine renewals not counted.",
    ["kind", "reason"],
)
SHARDS_HELD = Gauge("ctrlpy_shards_held", "Shards on which this replica works.")
HOT_LOOPS = Counter(
    "ctrlpy_hot_loops_total",
    "Objects found to be written over and over, with the field and who reverts it.",
    ["controller", "kind", "field", "field_manager"],
)
EVENTS_DROPPED = Counter("ctrlpy_events_dropped_total", "Kubernetes Events that were not stored.")
LOOP_LAG_SECONDS = Histogram(
    "ctrlpy_event_loop_lag_seconds",
    "How late the event loop ran a timer.",
    buckets=(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)

_MEMBER = ["cluster"]
MEMBER_STATE = Gauge(
    "ctrlpy_member_state", "1 for the state that a member is in.", ["cluster", "state"]
)
MEMBER_CACHE_OBJECTS = Gauge(
    "ctrlpy_member_cache_objects", "Objects of a member held in the cache.", _MEMBER
)
MEMBER_QUEUE_DEPTH = Gauge(
    "ctrlpy_member_queue_depth", "Objects of a member that wait for a worker.", _MEMBER
)
MEMBER_FAILING_OBJECTS = Gauge(
    "ctrlpy_member_failing_objects", "Objects of a member whose last pass failed.", _MEMBER
)

_WEBHOOK = ["webhook"]
WEBHOOK_REQUESTS = Counter(
    "controller_runtime_webhook_requests_total", "Reviews, by HTTP status.", ["webhook", "code"]
)
WEBHOOK_IN_FLIGHT = Gauge(
    "controller_runtime_webhook_requests_in_flight", "Reviews being answered now.", _WEBHOOK
)
WEBHOOK_SECONDS = Histogram(
    "controller_runtime_webhook_latency_seconds", "How long a review took.", _WEBHOOK
)
WEBHOOK_PANICS = Counter(
    "controller_runtime_webhook_panics_total", "Reviews in which the webhook raised.", _WEBHOOK
)
WEBHOOK_CERTIFICATE_EXPIRY = Gauge(
    "ctrlpy_webhook_certificate_expiry_timestamp_seconds",
    "When the certificate being served expires.",
    ["name"],
)
