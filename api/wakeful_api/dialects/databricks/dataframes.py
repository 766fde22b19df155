"""Reads MLflow's four formats of a data frame into rows, and takes the text from their cells."""

from typing import Annotated, Any

from pydantic import Field

from wakeful_api.contract.limits import Limits
from wakeful_api.dialects.body import Body, Json, check_limit, invalid_field

DATAFRAME_FIELDS = ("dataframe_split", "dataframe_records", "instances", "inputs")

Row = dict[str, Any]
"""Columns with no name are known by their position, as in pandas."""


class Split(Body):
    columns: Annotated[list[str | int], Field(fail_fast=True)] | None = None
    data: list[Any]
    index: list[Any] | None = None


class DataFrameBody(Body):
    dataframe_split: Split | None = None
    dataframe_records: list[Any] | None = None
    instances: Any = None
    inputs: Any = None
    """A list of rows, or each column's values by its name."""
    params: Json = {}

    @property
    def field(self) -> str:
        return next(name for name in DATAFRAME_FIELDS if name in self.model_fields_set)

    def rows(self, limits: Limits) -> list[Row]:
        field, columns = self.field, None
        rows = getattr(self, field)
        if isinstance(rows, Split):
            field, columns, rows = f"{field}.data", rows.columns, rows.data
        elif isinstance(rows, dict):
            columns, rows = list(rows), _transposed(rows, field, limits)
        elif not isinstance(rows, list):
            rows = [rows]
        check_limit(field, len(rows), "rows", limits, "max_inputs")
        names = None if columns is None else list(map(str, columns))
        if names and len(set(names)) < len(names):
            raise invalid_field("two columns have the same name.", f"{self.field}.columns")
        return [_row(row, names, f"{field}[{index}]") for index, row in enumerate(rows)]


def _transposed(columns: Json, field: str, limits: Limits) -> list[list[Any]]:
    lists = [values if isinstance(values, list) else [values] for values in columns.values()]
    lengths = set(map(len, lists)) or {0}
    if len(lengths) > 1:
        message = f"its columns have from {min(lengths)} to {max(lengths)} values."
        raise invalid_field(message, field)
    check_limit(field, lengths.pop(), "rows", limits, "max_inputs")
    return list(map(list, zip(*lists, strict=True)))


def _row(row: Any, names: list[str] | None, field: str) -> Row:
    if isinstance(row, dict) and names is None:
        return row
    cells = row if isinstance(row, list) else [row]
    if names is not None and len(names) != len(cells):
        raise invalid_field(f"it has {len(cells)} values for {len(names)} columns.", field)
    return dict(zip(names or map(str, range(len(cells))), cells, strict=True))


def fill_placeholders(row: Row, placeholders: list[str], where: str) -> dict[str, str]:
    """A prompt's only placeholder takes the column of its name, or else the row's first text."""
    if len(placeholders) == 1 and placeholders[0] not in row and _has_text(row):
        return {placeholders[0]: first_text(row, where)}
    if missing := [name for name in placeholders if name not in row]:
        present = ", ".join(name[:80] for name in list(row)[:20]) or "none"
        message = f"it lacks the column {', '.join(missing)}. Its own are: {present}."
        raise invalid_field(message, where)
    return {name: _text(row[name], name, where) for name in placeholders}


def first_text(row: Row, where: str) -> str:
    if not _has_text(row):
        raise invalid_field("no column of it holds text.", where)
    return next(cell for cell in row.values() if isinstance(cell, str))


def _has_text(row: Row) -> bool:
    return any(isinstance(cell, str) for cell in row.values())


def _text(cell: object, column: str, where: str) -> str:
    # pandas writes a missing value as NaN.
    if cell is None or cell != cell:
        raise invalid_field(f"it has no value in the column {column}.", where)
    if isinstance(cell, list | dict):
        raise invalid_field(f"the column {column} must hold text or a number.", where)
    return str(cell)
