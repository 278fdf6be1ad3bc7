from toolvet.config import Target
from toolvet.config.sandbox import SandboxSettings
from toolvet.servers.sandbox import SandboxTemplate


def test_a_name_that_only_starts_like_a_data_path_is_not_in_the_workspace(tmp_path):
    (tmp_path / "data").mkdir()
    template = SandboxTemplate(Target(name="s"), SandboxSettings(), tmp_path / "work", tmp_path, seed=0)
    template.data_paths = [tmp_path / "data", tmp_path / "app.db"]
    inside = ["data", "data/a.txt", "app.db", "app.db-wal", "app.db.tmp/1", "app.db~"]
    outside = ["database", "data-private/key", "data.bak", "app.dbx", "other"]
    assert [name for name in inside + outside if template.zone(str(tmp_path / name)) == "workspace"] == inside
