"""A kind in the manner of the kubebuilder book's CronJob."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from ctrlpy import Condition, Model, Resource, Schema
from ctrlpy.api.batch_v1 import JobTemplateSpec
from ctrlpy.api.core_v1 import ObjectReference

Count = Annotated[int, Field(ge=0), Schema(format="int32")]


class CronJobSpec(Model):
    schedule: Annotated[str, Field(min_length=0)]
    starting_deadline_seconds: Annotated[int, Field(ge=0)] | None = None
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = "Allow"
    suspend: bool | None = None
    job_template: JobTemplateSpec
    successful_jobs_history_limit: Count | None = None
    failed_jobs_history_limit: Count | None = None


class CronJobStatus(Model):
    active: list[ObjectReference] = []
    last_schedule_time: datetime | None = None
    conditions: list[Condition] = []


class CronJob(Resource, group="batch.example.com", version="v1"):
    spec: CronJobSpec
    status: CronJobStatus = CronJobStatus()
