"""A finalizer for something outside the cluster: one hosts file for each DNSRecord.

Run it with HOSTS_DIR set to the folder that a DNS server reads.
"""

import os
from ipaddress import ip_address
from typing import Annotated

import anyio
from pydantic import Field

import ctrlpy
from ctrlpy import Condition, Model, Reconciler, Resource, TerminalError, conditions


class DNSRecordSpec(Model):
    hostname: Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
    address: str


class DNSRecordStatus(Model):
    observed_generation: int | None = None
    conditions: list[Condition] = []


class DNSRecord(Resource, group="example.com", version="v1"):
    spec: DNSRecordSpec
    status: DNSRecordStatus = DNSRecordStatus()


class DNSRecordReconciler(Reconciler[DNSRecord]):
    finalizer = "example.com/dns-record"
    resync = 600  # No watch reports a change to the files.

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = anyio.Path(folder)

    async def reconcile(self, record: DNSRecord) -> None:
        try:
            line = f"{ip_address(record.spec.address)} {record.spec.hostname}\n"
        except ValueError as error:
            conditions.mark_false(record, "Ready", reason="BadAddress", message=str(error))
            raise TerminalError(str(error)) from None
        file = self.file_of(record)
        if not await file.exists() or await file.read_text() != line:
            await file.write_text(line)
            self.log.info("published", hostname=record.spec.hostname)
        conditions.mark_true(record, "Ready", reason="Published")

    async def finalize(self, record: DNSRecord) -> None:
        # This can run twice, or for a record that was never published.
        await self.file_of(record).unlink(missing_ok=True)

    def file_of(self, record: DNSRecord) -> anyio.Path:
        # Named by what cannot change, so an edit of the spec leaves no old file behind.
        return self.folder / f"{record.metadata.uid}.hosts"


if __name__ == "__main__":
    ctrlpy.main(DNSRecordReconciler(os.environ.get("HOSTS_DIR", ".")))
