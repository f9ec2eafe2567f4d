"""`storage_options`: which exist, and which apply to a scheme."""

import contextlib
import difflib
import json
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

from wdsload.errors import UsageError

_SAME_SCHEME = {"https": "http", "s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
RETRY_OPTIONS = ("timeout", "retries", "backoff")
_OPTIONS_OF = {
    "s3": (
        *("endpoint_url", "region", "profile", "anon", "key", "secret", "token"),
        *("requester_pays", "addressing_style", "proxy", "verify"),
    ),
    "http": ("headers", "headers_for", "proxy", "verify"),
    "gs": ("endpoint_url", "anon", "token", "project", "requester_pays"),
    "az": ("account_name", "account_key", "connection_string", "sas_token", "anon"),
    "hf": ("endpoint_url", "token", "anon", "proxy", "verify"),
}
_KNOWN = sorted({*RETRY_OPTIONS, *(name for names in _OPTIONS_OF.values() for name in names)})
_OTHERS_CALL_IT = {
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_session_token": "token",
    "client_kwargs": "endpoint_url",
    "anonymous": "anon",
}


def family(scheme: str) -> str:
    return _SAME_SCHEME.get(scheme, scheme)


class Options:
    """Top-level options serve every scheme that knows them; `{"s3": {...}}` serves one."""

    def __init__(self, given: Mapping[str, Any] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise UsageError(f"storage_options must be a dict, not {type(given).__name__}.")
        self._shared: dict[str, Any] = {}
        self._sections: dict[str, dict[str, Any]] = {}
        for name, value in (given or {}).items():
            if name in _KNOWN:
                self._shared.update(_checked({name: value}))
            elif isinstance(value, Mapping) and _is_scheme(name):
                self._sections[family(name)] = _checked_section(family(name), value)
            else:
                raise _unknown(name, _KNOWN)

    def of(self, scheme: str) -> dict[str, Any]:
        names = (*RETRY_OPTIONS, *_OPTIONS_OF.get(family(scheme), ()))
        shared = {name: value for name, value in self._shared.items() if name in names}
        return shared | self._sections.get(family(scheme), {})


def _is_scheme(name: str) -> bool:
    if family(name) in _OPTIONS_OF or name == "pipe":
        return True
    with contextlib.suppress(ImportError):
        import fsspec

        return name in fsspec.available_protocols() or name in fsspec.registry
    return False


def _checked_section(scheme: str, section: Mapping[str, Any]) -> dict[str, Any]:
    if scheme in ("s3", "http", "hf", "pipe"):  # the others go on to their fsspec library
        known = [*RETRY_OPTIONS, *_OPTIONS_OF.get(scheme, ())]
        for name in section:
            if name not in known:
                raise _unknown(name, known)
    return _checked(section)


def _unknown(name: str, known: list[str]) -> UsageError:
    close = _OTHERS_CALL_IT.get(name) or "".join(difflib.get_close_matches(str(name), known, 1))
    hint = f" Did you mean {close!r}?" if close else ""
    return UsageError(f"There is no storage option {name!r}.{hint} Choose from {', '.join(known)}.")


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Values may be text, as they are on a command line. None of them is echoed in an error."""
    checked = {}
    for name, value in options.items():
        if value is not None:
            parse, expected = _PARSERS.get(name, (lambda same: same, ""))
            try:
                checked[name] = parse(value)
            except (TypeError, ValueError, KeyError):
                raise UsageError(f"The storage option {name!r} must be {expected}.") from None
    return checked


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _seconds(value: Any) -> float:
    _require(0 < float(value) < math.inf)
    return float(value)


def _count(value: Any) -> int:
    _require(str(value).isdigit())
    return int(value)


def _flag(value: Any) -> bool:
    return {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}[
        str(value).lower()
    ]


def _verify(value: Any) -> bool | str:
    with contextlib.suppress(KeyError):
        return _flag(value)
    _require(os.path.isfile(value))
    return os.path.abspath(os.fsdecode(value))


def _address(value: Any) -> str:
    _require(str(value).lower().startswith(("http://", "https://")))
    return str(value).rstrip("/")


def _addresses(value: Any) -> list[str]:
    return list(map(_address, [value] if isinstance(value, str) else value))


def _style(value: Any) -> str:
    _require(value in ("auto", "path", "virtual"))
    return str(value)


def _headers(value: Any) -> dict[str, str]:
    if isinstance(value, str):
        value = json.loads(value) if value.lstrip().startswith("{") else [value.split(":", 1)]
    headers = {str(name).strip(): str(text).strip() for name, text in dict(value).items()}
    _require(all((name + text).isprintable() for name, text in headers.items()))
    return headers


_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "timeout": (_seconds, "a number of seconds above 0"),
    "backoff": (_seconds, "a number of seconds above 0"),
    "retries": (_count, "a whole number, 0 or more"),
    "anon": (_flag, "true or false"),
    "requester_pays": (_flag, "true or false"),
    "verify": (_verify, "true, false or the path of a CA bundle"),
    "endpoint_url": (_address, "a URL that starts with http:// or https://"),
    "proxy": (_address, "a URL that starts with http:// or https://"),
    "headers_for": (_addresses, "a server such as https://host, or a list of them"),
    "addressing_style": (_style, "auto, path or virtual"),
    "headers": (_headers, 'a dict, or one header as "Name: value"'),
    **dict.fromkeys(("key", "secret", "region", "profile", "account_name"), (str, "text")),
}
