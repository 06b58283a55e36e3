"""Secret masking. Every secret in this file is synthetic."""

import polars as pl
import pytest

from perfdive.frames import cast_to_schema
from perfdive.loaders.secrets import mask_secrets
from perfdive.model import MEASUREMENTS, SETTINGS, Dataset
from tests.support import run_cli

TOKEN = "ghp_" + "Ab1" * 12


def mask_values(*pairs):
    rows = [{"path": key.split("/"), "value": value} for key, value in pairs]
    return mask_secrets(Dataset(settings=cast_to_schema(rows, SETTINGS))).settings["value"].to_list()


@pytest.mark.parametrize(
    "key",
    [
        *("env/GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "db/password", "PGPASSWORD", "apiKey", "api-key"),
        *("clientSecret", "MYSQL_PWD", "DB_PASS", "STRIPE_KEY", "headers/Authorization", "secrets/lab"),
        *("passwords/0", "envv_HF_TOKEN", "SECRET_KEY_BASE"),
        *("GH_TOKEN_CI", "PASSWORD_ADMIN", "variables/API_TOKEN/value"),
    ],
)
def test_value_of_secret_key_is_masked(key):
    assert mask_values((key, "hunter2")) == ["<secret 1>"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(
            (key, "plain")
            for key in (
                "cmd_key",
                "CK_CMD_KEY",
                "max_tokens",
                "PWD",
                "OLDPWD",
                "key",
                "SSH_AUTH_SOCK",
                "author",
            )
        ),
        *(
            (key, "plain")
            for key in ("tokenizer", "eos_token", "time_per_token", "password_file", "passes", "pass")
        ),
        ("use_token", "true"),
        ("API_KEY", ""),
        ("commit", "3f786850e387550fdab836ed7e6dc881de23001b"),
        ("command", "./llm --max-tokens 20 --key 7 --password-file p -u 1000:1000 task-clock"),
        ("command", "curl -H x --token $TOKEN https://host:8080/a@b"),
        ("command", "perf stat -e task-clock,disk-read-latency-in-microseconds ./a.out"),
    ],
)
def test_non_secret_settings_are_not_masked(key, value):
    assert mask_values((key, value)) == [value]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (TOKEN, "<secret 1>"),
        ("postgres://me:p@ss@db:5432/x", "postgres://me:<secret 1>@db:5432/x"),
        ("./load --password=hunter2 -n 5", "./load --password=<secret 1> -n 5"),
        ("./load --api-key 'a b' -n 5", "./load --api-key '<secret 1>' -n 5"),
        ("curl -H 'Authorization: Bearer abc.def' x", "curl -H 'Authorization: Bearer <secret 1>' x"),
        ("curl -u me:hunter2 x", "curl -u me:<secret 1> x"),
        ("curl 'http://x/?n=1&access_token=abc&m=2'", "curl 'http://x/?n=1&access_token=<secret 1>&m=2'"),
        ("N=1 MY_SECRET=abc ./a", "N=1 MY_SECRET=<secret 1> ./a"),
        ("./a --env=API_TOKEN=abc", "./a --env=API_TOKEN=<secret 1>"),
        ('{"password": "abc", "n": 1}', '{"password": "<secret 1>", "n": 1}'),
        ("./load --password=a&b;c && true", "./load --password=<secret 1> && true"),
        ("Server=db;Uid=me;Pwd=abc;Port=1", "Server=db;Uid=me;Pwd=<secret 1>;Port=1"),
        ("me:abc@tcp(db:3306)/x", "me:<secret 1>@tcp(db:3306)/x"),
        ("https://x/y?sv=1&sig=AbCd1234AbCd1234%3D", "https://x/y?sv=1&sig=<secret 1>"),
        ("redis-benchmark -n 9 -a abc -q", "redis-benchmark -n 9 -a <secret 1> -q"),
        ("{'api_key': 'abc'}", "{'api_key': '<secret 1>'}"),
        ("mysql -u me -phunter2 db", "mysql -u me -p<secret 1> db"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----", "<secret 1>"),
    ],
)
def test_secret_is_masked_within_text(value, expected):
    assert mask_values(("command", value)) == [expected]
    assert mask_values(("command", expected)) == [expected]


def test_sibling_name_or_preceding_argument_marks_a_secret():
    pairs = [("env/1/name", "API_TOKEN"), ("env/1/value", "abc"), ("env/2/name", "N"), ("env/2/value", "4")]
    assert mask_values(*pairs) == ["API_TOKEN", "<secret 1>", "N", "4"]
    assert mask_values(("argv/0", "--password"), ("argv/1", "abc"), ("argv/2", "x")) == [
        "--password",
        "<secret 1>",
        "x",
    ]


def test_known_secret_is_masked_in_other_values():
    pairs = [("API_TOKEN", "a1b2c3d4e5"), ("command", "./load a1b2c3d4e5")]
    assert mask_values(*pairs) == ["<secret 1>", "./load <secret 1>"]
    assert mask_values(("DB_PASSWORD", "postgres"), ("engine", "postgres")) == ["<secret 1>", "postgres"]


def test_very_long_secret_is_masked():
    assert mask_values(("API_TOKEN", "a1" * 20_000)) == ["<secret 1>"]


def test_keys_failures_and_abbreviated_labels_are_masked():
    url = "db://me:a-very-long-made-up-one@h"
    name = f"url={url[:11]}…{url[-12:]}"
    rows = [{"run": name, "metric": "time", "failure": f"cannot reach {url}"}]
    settings = [{"run": name, "path": ["mirrors", url], "value": url}]
    masked_data = mask_secrets(
        Dataset((name,), cast_to_schema(rows, MEASUREMENTS), settings=cast_to_schema(settings, SETTINGS))
    )
    assert "up-one" not in str(
        [masked_data.runs, masked_data.measurements.rows(), masked_data.settings.rows()]
    )


def test_labels_are_masked_without_any_settings():
    data = Dataset(("./a --token=one",), cast_to_schema([{"run": "./a --token=one"}], MEASUREMENTS))
    assert mask_secrets(data).measurements["run"].to_list() == ["./a --token=<secret 1>"]


def test_new_secrets_do_not_reuse_exported_mask_numbers(tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).write_text(f"API_TOKEN={name}-one\nN=1\n")
        assert run_cli("export", tmp_path / name, "-o", tmp_path / f"{name}.csv")[0] == 0
    assert "1 of 2 settings differs" in run_cli("report", tmp_path / "old.csv", tmp_path / "new")[1]
    assert "cannot be compared" in run_cli("report", tmp_path / "old.csv", tmp_path / "new.csv")[2]
    assert "cannot be compared" not in run_cli("report", tmp_path / "old.csv")[2]


def test_labels_are_masked_everywhere_and_stay_distinct():
    runs = ("./a --token=one", "./a --token=two")
    rows = [{"run": name, "benchmark": f"get {TOKEN}", "metric": "time"} for name in runs]
    settings = [
        {"run": name, "path": [f"get {TOKEN}", "command"], "value": name, "display_value": name}
        for name in runs
    ]
    data = Dataset(
        runs,
        cast_to_schema(rows, MEASUREMENTS),
        settings=cast_to_schema(settings, SETTINGS),
        sources={runs[0]: ("f",)},
    )
    masked_data = mask_secrets(data)
    assert masked_data.runs == ("./a --token=<secret 1>", "./a --token=<secret 2>")
    assert (
        masked_data.list_runs_in(masked_data.measurements)
        == masked_data.list_runs_in(masked_data.settings)
        == masked_data.runs
    )
    assert masked_data.sources == {masked_data.runs[0]: ("f",)}
    all_text = str([masked_data.measurements.rows(), masked_data.settings.rows()])
    assert not any(secret in all_text for secret in ("=one", "=two", TOKEN))
    assert data.settings.filter(pl.col("value") == runs[0]).height == 1


def test_report_compares_secrets_without_printing_them(tmp_path):
    for name, token in (("old", "first-one"), ("new", "second-one")):
        (tmp_path / name).write_text(f"API_TOKEN={token}\nDB_PASSWORD=shared-one\n")
    paths = (tmp_path / "old", tmp_path / "new")
    for format_name in ("text", "md", "csv", "json"):
        status, out, _ = run_cli("report", *paths, "--format", format_name)
        assert status == 0
        assert "-one" not in out
    assert "1 of 2 settings differs: API_TOKEN" in run_cli("report", *paths)[1]
    assert "second-one" in run_cli("report", *paths, "--show-secrets")[1]


@pytest.mark.parametrize(
    "key",
    [
        *("GITHUB_TOKEN_READONLY", "API_KEY_OPENAI", "SECRET_SIGNING", "PASSWORD_DB", "DB_PW", "PASS"),
        *("PW", "PASS_DB", "db_pass_replica", "MYSQL_PWD_RO", "STRIPE_KEY_LIVE", "npmTokenPublish"),
        *(
            "passphrase-backup",
            "database.password.replica",
            "db/pass",
            "ldap_pw_eu",
            "CACHE_KEY_SECRET",
            "GH_PAT_RO",
        ),
    ],
)
def test_secret_name_may_have_any_suffix(key):
    assert mask_values((key, "hunter2")) == ["<secret 1>"]
    if "/" not in key:
        assert mask_values(("command", f"{key}=hunter2 ./a")) == [f"{key}=<secret 1> ./a"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("PASS", "12"), ("PW_CUTOFF", "40"), ("token_window", "4096"), ("TOKEN_DELAY", "20ms")],
        *[("GITHUB_TOKEN_FILE", "/run/t"), ("PASS_PIPELINE", "default"), ("first_token_kind", "bos")],
        *[("SORT_KEY_FIELD", "name"), ("command", "./a --token-window 4096"), ("tests/pass", "12")],
        *[("url", "http://[::1]:80/a@b"), ("url", "https://registry:4873/@scope/package@1.2.3")],
    ],
)
def test_quantities_and_properties_are_not_masked(key, value):
    assert mask_values((key, value)) == [value]


@pytest.mark.parametrize("password", ["ab/cd", "/abcd", "ab/cd/ef==", "a@b/cd", "1234/abcd", "a:b/c"])
def test_url_password_may_contain_a_slash(password):
    url = "http://me:{}@proxy.invalid:3128/path"
    assert mask_values(("proxy", url.format(password))) == [url.format("<secret 1>")]


def test_no_output_format_contains_a_secret(tmp_path):
    paths = [tmp_path / "old.env", tmp_path / "new.env"]
    for path in paths:
        value = f"leak-{path.stem}-Zq8x"
        path.write_text(f"N=1\nAPI_KEY_LAB={value}1\nDB_PW={value}2\nPROXY=http://me:{value}/3@proxy\n")
    outputs = [run_cli("report", *paths, "--format", name)[1] for name in ("text", "md", "csv", "json")]
    assert run_cli("export", *paths, "-o", tmp_path / "out.csv")[0] == 0
    for output in [*outputs, (tmp_path / "out.csv").read_text()]:
        assert "DB_PW" in output
        assert "leak-" not in output
