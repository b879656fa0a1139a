from pathlib import Path

import pytest

from tests.cli.driving import APP, sagaops, send


def database(line=""):
    return Path(sagaops(f"{line} migrate --json").json["database"])


def test_options_come_before_or_after_the_name(tmp_path):
    assert database("--db a.db") == tmp_path / "a.db"
    assert sagaops("--json migrate --db b.db").json["database"] == str(tmp_path / "b.db")


def test_an_option_wins_over_the_environment_and_that_over_the_file(tmp_path, monkeypatch):
    Path("sagaops.toml").write_text('db = "file.db"')
    assert database().name == "file.db"
    monkeypatch.setenv("SAGAOPS_DB", "variable.db")
    assert database().name == "variable.db"
    assert database("--db option.db").name == "option.db"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("sagaops.toml", 'db = "données 1.db"'),
        ("sagaops.toml", '\ufeff# saved on Windows\r\n\r\ndb = "sqlite:///données 1.db"\r\n'),
        ("sagaops.toml", 'db = "sqlite:///données%201.db?timeout=3"'),
        ("pyproject.toml", '[project]\nname = "x"\n[tool.sagaops]\ndb = "données 1.db"\n'),
    ],
)
def test_a_file_in_a_parent_folder_is_found_and_its_paths_count_from_there(name, text, tmp_path, monkeypatch):
    Path(name).write_bytes(text.encode())
    (below := tmp_path / "a b" / "c").mkdir(parents=True)
    (below / "pyproject.toml").write_text('[project]\ndependencies = ["sagaops"]')
    monkeypatch.chdir(below)
    assert database() == tmp_path / "données 1.db"


@pytest.mark.parametrize("text", ["host=db dbname=shop", "$DATABASE_URL"])
def test_a_configured_database_that_is_no_path_makes_no_file(text):
    Path("sagaops.toml").write_text(f'db = "{text}"')
    assert "no plain path" in sagaops("migrate", code=1).err
    assert [path.name for path in Path().iterdir()] == ["sagaops.toml"]


def test_a_configured_app_keeps_its_own_relative_database_from_a_folder_below(tmp_path, monkeypatch):
    Path("sagaops.toml").write_text('app = "mine:app"')
    Path("mine.py").write_text("from sagaops import App\nprint('noise')\napp = App('sqlite:///mine.db')")
    (tmp_path / "below").mkdir()
    monkeypatch.chdir("below")
    assert database() == tmp_path / "mine.db"
    assert sagaops("list --json").json == []


def test_a_profile_replaces_values_and_can_be_read_only(monkeypatch):
    Path("sagaops.toml").write_text('db = "a.db"\n[profiles.b]\ndb = "b.db"\n[profiles.look]\nread_only = true')
    assert database("--profile b").name == "b.db"
    assert database().name == "a.db"
    assert "sets read_only" in sagaops("--profile look migrate", code=4).err
    assert "Did you mean 'look'?" in sagaops("list --profile lok", code=1).err
    monkeypatch.setenv("SAGAOPS_DB", "a.db")
    assert "SAGAOPS_DB is set, and wins" in sagaops("list --profile b").err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (b"readonly = true", "Did you mean 'read_only'?"),
        (b'database = "x.db"', "Did you mean 'db'?"),
        (b'[profiles.a]\napps = "x:app"', "Did you mean 'app'?"),
        (b'read_only = "no"', "must be true or false"),
        (b'profiles = ["a"]', "[profiles.staging]"),
        (b"db = x.db", "line 1"),
        ('db = "x.db"'.encode("utf-16"), "Save it again as UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, said):
    Path("sagaops.toml").write_bytes(text)
    err = sagaops("list", code=1).err
    assert said in err
    assert "sagaops.toml" in err


def test_with_a_database_the_app_is_not_imported_to_look_or_act(ledger):
    send("a", "placed", down="charge")
    for line in ("status", "list", "show a", "why a", "failures", "events", "audit", "resume a", "sweep"):
        sagaops(f"--app not_installed:app {line}")


def test_graph_and_check_need_no_database_given_only_the_app(tmp_path):
    assert "awaiting_payment" in sagaops(f"graph OrderSaga --app {APP}").out
    sagaops("check --app tests.cli.shop:orders_only")
    assert list(tmp_path.iterdir()) == []
