"""Writing a benchmark's tables into the manual."""

from benchmarks.publish import PRINTED, filled
from benchmarks.timing import header, row

PAGE = """Before.
<!-- table: Speed, 8 envs -->{}<!-- end of table -->
<!-- table: Another -->
| kept |
<!-- end of table -->
"""


def test_a_printed_table_replaces_the_one_of_its_title_and_no_other(capsys):
    print("Some progress.")
    header("Speed, 8 envs", "task", "steps/s")
    row("hopper", r"1\2")
    tables = dict(PRINTED.findall(capsys.readouterr().out))
    table = "\n\n| task | steps/s |\n| --- | --- |\n| hopper | 1\\2 |\n\n"
    assert filled(PAGE.format("\n| old |\n"), tables) == PAGE.format(table)
