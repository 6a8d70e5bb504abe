"""A report as data, for `--json`."""

from typing import Any

from torch_ragged.cli.lengths import PERCENTILES, Lengths
from torch_ragged.cli.report import Column, Report
from torch_ragged.cli.snippet import snippet
from torch_ragged.schema import dtype_name


def summary(report: Report) -> dict[str, Any]:
    survey = report.survey
    return {
        "paths": report.paths,
        "files": survey.files,
        "bytes": survey.file_bytes,
        "rows": survey.rows,
        "row_groups": len(survey.group_rows),
        "sampled": survey.is_sample,
        "rows_read": survey.rows_read,
        "columns": {column.name: _column(column) for column in report.columns},
        "pipe": snippet(report),
    }


def _column(column: Column) -> dict[str, Any]:
    field = column.field
    if field.problem:
        return {"problem": field.problem}
    return {
        "type": str(field),
        "dtype": dtype_name(field.dtype),
        "depth": field.depth,
        "shape": field.shape,
        "unit": field.unit,
        "null_values": column.null_values,
        "null_lists": column.null_lists,
        "lengths": list(map(_lengths, column.lengths)),
    }


def _lengths(lengths: Lengths) -> dict[str, Any]:
    return {
        "min": lengths.shortest,
        **{f"p{percent}": lengths.percentile(percent) for percent in PERCENTILES},
        "max": lengths.longest,
        "mean": lengths.mean,
        "histogram": [found._asdict() for found in lengths.histogram()],
        "padded": [padding._asdict() for padding in lengths.paddings()],
    }
