"""The benchmarks of `erase` run, and check what they time."""

import gzip

import pytest

from benchmarks import erasure, report
from benchmarks.contenders import Task
from benchmarks.lab import BenchmarkError
from benchmarks.sections import Options

OPTIONS = Options(2000, [], 1, 0, pg_batch_rows=0, partitions=0, blocked=0)


@pytest.mark.slow
def test_each_measure_is_checked_and_reported(lab):
    about = {"machine": "this", "repeats": 1}
    parts = erasure.parts(erasure.MEASURES)

    page = report.markdown({key: measure(lab, OPTIONS) | about for key, measure in parts.items()})

    for words in ("by hand", "2 people in one go", "by a key ÷", "by JSON ÷", "one customer"):
        assert words in page


def test_a_row_that_is_left_in_a_file_is_caught(tmp_path):
    (tmp_path / "archive").mkdir()
    (tmp_path / "archive/1.csv.gz").write_bytes(gzip.compress(b"id,user_id,at\n1,7,x\n"))

    with pytest.raises(BenchmarkError, match="still has a row"):
        erasure._check_files(Task(None, "", "", tmp_path, 0), [7], 1)
