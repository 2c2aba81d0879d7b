"""Calls to the API server, in one namespace. They block, and any thread may make them."""

import base64
import contextlib
import logging
import re
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from skerry.model.errors import SkerryError, summarize

if TYPE_CHECKING:
    import httpx2

type Object = dict[str, Any]

_GROUPS = {
    "jobs": "apis/batch/v1",
    "roles": "apis/rbac.authorization.k8s.io/v1",
    "rolebindings": "apis/rbac.authorization.k8s.io/v1",
}
_PATIENCE_SECONDS = 30.0
_WAKING_SECONDS = (
    10.0  # a server that has just started refuses everyone until it has read its roles
)
_WATCH_SECONDS = 25  # under a call's own time limit, which then finds a dead connection
_CONNECT_SECONDS = 5.0
_PAGE_ITEMS = 500
_QUOTA_RACE = re.compile(r"fulfilled on (cluster)?resourcequotas")
_FIXES = {
    0: "check your network, and that `kubectl get pods` works",
    401: "log in to the cluster again",
    403: "check the namespace, or ask for the permissions that docs/kubernetes.md lists",
}


class ApiError(SkerryError):
    """`why` is in the server's words. A `code` of 0 means that it did not answer."""

    def __init__(self, what: str, code: int = 0, *, why: str = "", fix: str = "") -> None:
        if why.startswith('namespaces "') and code == 404:
            fix = "create it, or choose another with kubernetes?namespace=NAME"
        elif "violates PodSecurity" in why:
            fix = "make the pod patch meet that, or use a namespace that allows it"
        elif "exceeded quota" in why:
            fix = "have the quota raised; a detached app has about 15 Secrets"
        elif "security context constraint" in why:
            fix = "let OpenShift choose the user, with the pod patch in docs/kubernetes.md"
        elif code == 413 or "1048576 bytes" in why:
            fix = (
                "an app's record, and its secrets together, must each fit in 1 MiB; make it smaller"
            )
        elif code in (400, 422):
            fix = "correct the pod patch, or the setting that it names"
        super().__init__(what, why=why, fix=fix or _FIXES.get(code, ""))
        self.code = code
        self.wait_seconds = 0.0  # that the server has asked for, before another try

    @property
    def over_quota(self) -> bool:
        return self.code == 403 and ("exceeded quota" in self.why or "for quota" in self.why)

    @property
    def is_busy(self) -> bool:
        """A create that races with another to be counted in a quota is told of a conflict."""
        raced = self.code == 409 and bool(_QUOTA_RACE.search(self.why))
        return raced or self.code in (0, 429, 500, 502, 503, 504)

    @property
    def may_pass(self) -> bool:
        return self.code in (0, 409, 429) or self.code >= 500 or self.over_quota


class Server:
    """A client that is logged in, and what has been learnt through it."""

    def __init__(
        self,
        client: httpx2.Client,
        broken: type[Exception],
        login_errors: tuple[type[Exception], ...],
    ) -> None:
        self.client, self.broken, self.login_errors = client, broken, login_errors
        self.has_answered = False
        self.silent_at = -_WAKING_SECONDS
        self.nodes: tuple[float, list[Object]] | None = None  # with the time of asking


class Api:
    def __init__(self, server: Server, namespace: str) -> None:
        self.server, self.namespace = server, namespace

    def get(self, kind: str, name: str) -> Object | None:
        with unless(404):
            return self._call("GET", f"{kind}/{name}")
        return None

    def listing(self, kind: str, *, patient: bool = True, **query: str) -> Object:
        whole = page = self._call(
            "GET", kind, query=query | {"limit": _PAGE_ITEMS}, patient=patient
        )
        with unless(410):
            while token := page["metadata"].get("continue"):
                more = {**query, "limit": _PAGE_ITEMS, "continue": token}
                page = self._call("GET", kind, query=more, patient=patient)
                whole["items"] += page["items"]
            return whole
        # The version that it was paging through has expired, and so might the next.
        return self._call("GET", kind, query=query, patient=patient)

    def items(self, kind: str, labels: str) -> list[Object]:
        return list(self.listing(kind, labelSelector=labels)["items"])

    def metadata(self, kind: str, labels: str) -> list[Object]:
        headers = _only("PartialObjectMetadataList")
        found = self._call("GET", kind, query={"labelSelector": labels}, headers=headers)
        return [item["metadata"] for item in found["items"] or ()]

    def create(self, kind: str, body: Object, *, trial: bool = False) -> Object:
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if trial else {})
        # Otherwise the answer would repeat all of an upload.
        headers = _only("PartialObjectMetadata") if body.get("immutable") else {}
        return self._call("POST", kind, body, query, headers)

    def patch(self, kind: str, name: str, changes: Object) -> Object:
        headers = {"Content-Type": "application/merge-patch+json"}
        return self._call("PATCH", f"{kind}/{name}", changes, headers=headers)

    def ensure(self, kind: str, body: Object, changes: Object | None = None) -> Object:
        """Create it. If it exists, make the changes to it, or else leave it as it is."""
        name = body["metadata"]["name"]
        try:
            return self.create(kind, body)
        except ApiError as error:
            # A full quota is noticed before a name that is taken.
            if not (error.code == 409 or error.over_quota):
                raise
            with unless(404):
                if found := self.patch(kind, name, changes) if changes else self.get(kind, name):
                    return found
            raise

    def delete(self, kind: str, name: str, *, uid: str = "", grace: int | None = None) -> None:
        """With a `uid`, a later object of the same name is spared."""
        with unless(404, 409):
            body = _deletion(grace) | ({"preconditions": {"uid": uid}} if uid else {})
            self._call("DELETE", f"{kind}/{name}", body)

    def delete_all(self, kind: str, labels: str, *, grace: int | None = None) -> None:
        self._call("DELETE", kind, _deletion(grace), {"labelSelector": labels})

    def watch(self, kind: str, labels: str, version: str) -> Iterator[tuple[str, Object]]:
        """What happens after that version, for a while. Error 410 means that it is too old."""
        query = {"labelSelector": labels, "resourceVersion": version, "watch": "true"}
        query |= {"allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        with contextlib.closing(self.open("GET", kind, query=query)) as response, self._errors():
            rest = b""
            for data in response.iter_bytes():
                *lines, rest = (rest + data).split(b"\n")
                for event in map(msgspec.json.decode, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(f"the watch of {kind} ended", event["object"]["code"])
                    yield event["type"], event["object"]

    def open(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        query: Mapping[str, Any] = {},
        headers: Mapping[str, str] = {},
        timeout: float = 30,
    ) -> httpx2.Response:
        """One try. The caller reads the response, and closes it."""
        client, kind = self.server.client, path.partition("/")[0]
        scope = "" if kind == "nodes" else f"namespaces/{self.namespace}/"
        request = client.build_request(
            method,
            f"/{_GROUPS.get(kind, 'api/v1')}/{scope}{path}",
            content=None if body is None else msgspec.json.encode(body),
            params=query,
            timeout=(min(timeout, _CONNECT_SECONDS), timeout, timeout, timeout),
            headers={"Content-Type": "application/json", "User-Agent": "skerry", **headers},
        )
        with self._errors():
            response = client.send(request, stream=True)
            self.server.has_answered = True
            if (code := response.status_code) < 300:
                return response
            with contextlib.closing(response):
                why = _message(response.read())
        if code in (401, 403) and time.monotonic() - self.server.silent_at < _WAKING_SECONDS:
            code = 503
        verb = {"GET": "read", "POST": "create", "PATCH": "change", "DELETE": "delete"}[method]
        error = ApiError(f"Kubernetes would not {verb} {path} in {self.namespace}", code, why=why)
        if (asked := response.headers.get("Retry-After", "")).isdecimal():
            error.wait_seconds = min(float(asked), _PATIENCE_SECONDS)
        raise error

    def _call(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        query: Mapping[str, Any] = {},
        headers: Mapping[str, str] = {},
        *,
        patient: bool = True,
    ) -> Object:
        """It is tried again while a server that has worked is away or busy."""
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS * patient, 0.1
        while True:
            try:
                response = self.open(method, path, body, query, headers)
                with contextlib.closing(response), self._errors():
                    return msgspec.json.decode(response.read(), type=Object)
            except ApiError as error:
                if not (error.is_busy and self.server.has_answered) or time.monotonic() > deadline:
                    raise
                if pause == 0.8:  # once, when it has begun to last
                    logging.getLogger("skerry").warning("skerry: waiting, since %s", brief(error))
                time.sleep(max(pause, error.wait_seconds))
            pause = min(pause * 2, 2.0)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        server = self.server
        try:
            yield
        except server.broken as error:
            server.silent_at = time.monotonic()
            what = f"the API server at {server.client.base_url} does not answer"
            raise ApiError(what, why=summarize(error)) from None
        except msgspec.DecodeError as error:
            what = f"{server.client.base_url} did not answer as an API server"
            raise ApiError(what, why=summarize(error)) from None
        except server.login_errors as error:
            what = "the kubeconfig's user did not get a token"
            raise ApiError(what, 401, why=summarize(error)) from None


@contextlib.contextmanager
def unless(*codes: int) -> Iterator[None]:
    """Leave the block quietly on these errors."""
    try:
        yield
    except ApiError as error:
        if error.code not in codes:
            raise


def brief(error: SkerryError) -> str:
    return ": ".join(filter(None, (error.what, error.why)))


def data_of(holder: Object | None, key: str, field: str = "data") -> bytes | None:
    """One value in a Secret or a ConfigMap."""
    text = (holder or {}).get(field, {}).get(key)
    return None if text is None else base64.b64decode(text)


def _only(form: str) -> dict[str, str]:
    return {"Accept": f"application/json;as={form};g=meta.k8s.io;v=v1"}


def _deletion(grace: int | None) -> Object:
    # A Job would otherwise leave what it owns behind.
    return {"propagationPolicy": "Background", "gracePeriodSeconds": grace}


def _message(content: bytes) -> str:
    with contextlib.suppress(msgspec.DecodeError, KeyError, TypeError):
        return str(msgspec.json.decode(content)["message"])
    return content[:500].decode(errors="replace").strip()
