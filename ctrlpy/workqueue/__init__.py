"""A queue of keys that knows nothing of Kubernetes."""

from ctrlpy.workqueue.queue import QueueClosed, WorkItem, WorkQueue

__all__ = ["QueueClosed", "WorkItem", "WorkQueue"]
