"""Google's access tokens, from a key in the environment or Application Default Credentials."""

import json
import os
import threading
from functools import cached_property
from typing import Any

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.utils.env import read_env

KEY_VARIABLE = "GOOGLE_SERVICE_ACCOUNT_KEY"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class GoogleIdentity:
    def __init__(self) -> None:
        # The metadata server may give out the node's identity, so it is asked only on request.
        # The library reads this when it is imported.
        os.environ.setdefault("NO_GCE_CHECK", "true")
        self._lock = threading.Lock()

    def token(self) -> str | None:
        """Returns None if there are no credentials. A token is renewed before it expires."""
        from google.auth import exceptions
        from google.auth.transport.requests import Request

        try:
            with self._lock:
                if (credentials := self._credentials) and not credentials.valid:
                    credentials.refresh(Request())
                return str(credentials.token) if credentials else None
        except (exceptions.GoogleAuthError, ValueError, AttributeError) as error:
            # The library's message may quote the key, so it is not chained.
            cause = type(error).__name__
            if isinstance(error, exceptions.TransportError) or getattr(error, "retryable", False):
                message = f"Google's token service could not be reached ({cause})."
                raise FatalError(FailureReason.STORAGE_UNREACHABLE, message) from None
            raise FatalError(
                FailureReason.ACCESS_DENIED,
                f"The Google credentials are not valid ({cause}). Check {KEY_VARIABLE},"
                " GOOGLE_APPLICATION_CREDENTIALS, or the binding of the pod's service account.",
            ) from None

    @cached_property
    def _credentials(self) -> Any:
        import google.auth
        from google.oauth2.service_account import Credentials

        if key := read_env(KEY_VARIABLE):
            from_key: Any = Credentials.from_service_account_info  # It has no annotations.
            return from_key(json.loads(key), scopes=_SCOPES)
        try:
            return google.auth.default(scopes=_SCOPES)[0]
        except google.auth.exceptions.DefaultCredentialsError:
            if read_env("GOOGLE_APPLICATION_CREDENTIALS"):
                raise
            return None
