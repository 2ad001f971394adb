"""The Python SDK of nearby.

    with nearby.Client("127.0.0.1:7420") as client:
        drivers = client.collection("drivers")
        drivers.put("ada", (48.8584, 2.2945), {"status": "free"}, ttl=15)
        hits = drivers.search(near=(48.86, 2.29), where=nearby.attr("status") == "free", limit=5)

`AsyncClient` has the same methods, to be awaited. Each operation is written once, as a plan that
does no IO (see `_plan`), and either client carries it out.
"""

from .client import AsyncClient, Client
from .collection import AsyncCollection, Collection
from .errors import (
    BulkError,
    ConflictError,
    Error,
    Failure,
    ForbiddenError,
    FullError,
    InvalidError,
    NotFoundError,
    OutcomeUnknownError,
    OverloadedError,
    UnauthenticatedError,
    UnavailableError,
)
from .filter import Attr, Filter, attr
from .model import Bin, CollectionInfo, Counts, Gap, Hit, Hits, Object, Outcome, Point, Written
from .query import Box, Cells, KRing, Query, Ring, Search, Viewport
from .transport import Tls
from .writes import Delete, Put, Update

__all__ = [
    "AsyncClient", "AsyncCollection", "Attr", "Bin", "Box", "BulkError", "Cells", "Client",
    "Collection", "CollectionInfo", "ConflictError", "Counts", "Delete", "Error", "Failure",
    "Filter", "ForbiddenError", "FullError", "Gap", "Hit", "Hits", "InvalidError", "KRing",
    "NotFoundError", "Object", "Outcome", "OutcomeUnknownError", "OverloadedError", "Point", "Put",
    "Query", "Ring", "Search", "Tls", "UnauthenticatedError", "UnavailableError", "Update",
    "Viewport", "Written", "attr",
]  # fmt: skip
