"""Patterns for the values of `format` in a JSON Schema. They may allow less, but never more."""

_DATE = (
    r"[1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"|(19|20)(0[48]|[2468][048]|[13579][26])-02-29"
)
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_HOST = r"([a-z0-9]{1,24}(-[a-z0-9]{1,24})?\.){1,4}[a-z]{2,12}"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
FORMAT_PATTERNS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"({_DATE})T{_TIME}",
    "duration": r"P(\d{1,4}[YMWD]|(\d{1,4}D)?T(\d{1,4}H(\d\d?M)?|\d{1,4}M(\d\d?S)?|\d{1,6}S))",
    "uuid": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "email": rf"[\w+-]{{1,20}}(\.[\w+-]{{1,20}}){{0,2}}@{_HOST}",
    "hostname": _HOST,
    "uri": rf"https?://{_HOST}(/[\w./~?&=+-]{{0,200}})?",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": r"[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}",
}
