import pytest

from tests.support import toolvet


@pytest.mark.parametrize("words", [("compare", "previous", "latest"), ("trace", "replay", "week.jsonl")])
def test_commands_that_need_no_configuration_still_read_toolvet_yml(write, project, words):
    write("polcy: {}\n", "toolvet.yml")
    assert "toolvet.yml, line 1" in toolvet(*words, cwd=project).err
