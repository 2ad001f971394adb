"""One exception for each thing that a caller can do about a failure."""

from collections import Counter
from typing import NamedTuple

from .model import Outcome


class Error(Exception):
    """A request failed. A failed write was not applied, unless this is an `OutcomeUnknownError`.

    `field` is the part of the request at fault, if one is. `retry_after` is in seconds.
    """

    def __init__(self, message: str, field: str = "", retry_after: float = 0) -> None:
        super().__init__(message)
        self.message = message
        self.field = field
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class InvalidError(Error, ValueError):
    """The request is wrong. Sending it again will not help."""


class NotFoundError(Error):
    """The object to measure from, or another named thing, does not exist."""


class ConflictError(Error):
    """The request id was used for another write, or the cluster's state forbids the request."""


class UnauthenticatedError(Error):
    """The token is missing or unknown."""


class ForbiddenError(Error):
    """The token does not allow this."""


class OverloadedError(Error):
    """Too much is being asked. Wait, then retry."""


class FullError(Error):
    """Memory, a disk or the table of request ids is full."""


class UnavailableError(Error):
    """A shard or a router could not be reached in time. Safe to retry."""


class OutcomeUnknownError(Error):
    """The write may have been applied, or may yet be. Retry only with the same request id."""


class Failure(NamedTuple):
    """A row of a bulk put that failed. Rows count from 0."""

    row: int
    error: Error


class BulkError(Error):
    """Some rows of a bulk put failed.

    `outcomes` counts those that did not. Rows from `rows` on, if there are any, were not sent.
    """

    def __init__(self, failures: list[Failure], outcomes: Counter[Outcome]) -> None:
        self.failures = failures
        self.outcomes = outcomes
        self.rows = len(failures) + outcomes.total()
        row, error = failures[0]
        summary = f"{len(failures)} of {self.rows} rows failed; the first is row {row}: {error}"
        stop = next((f.error for f in failures if stops_bulk(f.error)), None)
        super().__init__(f"{summary}; no more were sent after: {stop}" if stop else summary)
        # What `pickle` builds it from, as when it leaves a worker process.
        self.args = (failures, outcomes)


def stops_bulk(error: Error) -> bool:
    """Whether the fault is not the row's own, so that later rows would fail too."""
    return not isinstance(error, InvalidError | ConflictError)
