import pytest

from usage_gateway.cli.main import main
from usage_gateway.config.measure import MeasureSettings
from usage_gateway.config.settings import Settings

URL = "http://127.0.0.1:9"


@pytest.mark.parametrize(
    "typed",
    ["http://llm.test", "http://LLM.test:80/", " http://llm.test/v1/\n", "http://llm.test/v1/messages"],
)
def test_one_upstream_serves_both_apis(typed):
    settings = Settings(upstream=typed)
    assert (settings.anthropic_url, settings.openai_url) == ("http://llm.test", "http://llm.test/v1")


def test_each_apis_own_upstream_wins_and_is_taken_as_it_is():
    settings = Settings(
        upstream=URL, anthropic_upstream="https://a.test/anthropic", openai_upstream="https://o.test/v4"
    )
    assert (settings.anthropic_url, settings.openai_url) == ("https://a.test/anthropic", "https://o.test/v4")


def test_variables_as_people_type_them(monkeypatch):
    for name, value in {
        "UPSTREAM": URL,
        "PORT": " 81\r",
        "METRICS_PORT": "",
        "TENANT_HEADER": "X-Team",
    }.items():
        monkeypatch.setenv(f"UGW_{name}", value)
    settings = Settings()
    assert (settings.port, settings.metrics_port, settings.tenant_header) == (81, None, "x-team")
    assert Settings(port="82").port == 82


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["0"], "--workers: Input should be greater than or equal to 1"),
        (["-1"], "--workers: Input should be greater than or equal to 1"),
        (["65"], "--workers: Input should be less than or equal to 64"),
        (["abc"], "--workers: expected a whole number"),
        (["2", "--ledger", "off"], "remove `--ledger off`"),
        (["4", "--buffer-mib", "3"], "--buffer-mib is divided among the --workers"),
    ],
)
def test_workers_that_cannot_work_are_refused(flags, cause, capsys):
    assert main(["serve", "--upstream", URL, "--workers", *flags]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("name", ["x-authenticated-user", "x-auth-request-email", "x-keycloak-realm"])
def test_a_header_that_names_the_caller_is_no_credential(name):
    assert Settings(upstream=URL, tenant_header=name).tenant_header == name


def test_a_misspelt_variable_is_named_and_its_value_is_not(monkeypatch, capsys):
    monkeypatch.setenv("UGW_SHAPE", "SECRET")
    monkeypatch.setenv("UGW_MODEL", "a variable of another command")
    main(["serve"])
    notice, _ = capsys.readouterr().err.splitlines()
    assert notice == "usage-gateway: UGW_SHAPE is not a setting, and is ignored; did you mean UGW_SHAPES?"


@pytest.mark.parametrize(
    ("command", "example"), [("demo", "UGW_KEEP for --keep"), ("report", "UGW_LEDGER for --ledger")]
)
def test_help_names_a_variable_that_the_command_reads(command, example, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert example in " ".join(capsys.readouterr().out.split())


def test_measure_takes_the_gateways_anthropic_upstream_if_it_has_no_other(monkeypatch):
    monkeypatch.setenv("UGW_ANTHROPIC_UPSTREAM", "http://a.test")
    monkeypatch.setenv("UGW_UPSTREAM", "")
    assert MeasureSettings(missing=True).upstream == "http://a.test"
    assert MeasureSettings(missing=True, upstream=URL).upstream == URL


def test_measures_flags_are_variables_too(monkeypatch):
    for name, value in {"UPSTREAM": URL, "SHAPES": "s.json", "MODEL": "a\nb\n", "JSON": "1"}.items():
        monkeypatch.setenv(f"UGW_{name}", value)
    settings = MeasureSettings()
    assert (settings.model, settings.as_json) == (["a", "b"], True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serve", "no upstream"),
        ("serve --upstream http://localhost:8080", "own address"),
        ("serve --upstream llm.test:4000", "--upstream: the URL must start with http://"),
        ("serve --upstream http://me:SECRET@llm.test", "password"),
        ("serve --upstream http://me:SECRET/x@llm.test", "--upstream"),
        ("serve --upstream http://llm.test?key=SECRET", "query"),
        (f"serve --upstream {URL} --port eighty", "--port"),
        (f"serve --upstream {URL} --read-timeout nan", "--read-timeout"),
        (f"serve --upstream {URL} --metrics-port 8080", "must differ"),
        (f"serve --upstream {URL} --tenant-header Authorization", "credential"),
        (f"serve --upstream {URL} --tenant-header x-goog-api-key", "credential"),
        (f"serve --upstream {URL} --tenant-header X-Amz-Security-Token", "credential"),
        (f"serve --upstream {URL} --tenant-header Ocp-Apim-Subscription-Key", "credential"),
        (f"serve --upstream {URL} --buffer-mib 0", "--buffer-mib"),
        (f"serve --upstream {URL} --key=SECRET", "unexpected --key"),
        (f"measure --upstream {URL} --shapes s.json", "--model is required"),
        (f"measure --upstream {URL} --model m", "--shapes is required, unless --missing"),
        (f"measure --upstream {URL} --model m --shapes s.json --header SECRET", "Name: value"),
        (f"measure --upstream {URL} --model m --shapes s.json --header x-api-key: SECRET", "without a flag"),
        (f"measure --upstream {URL} --model m --shapes no/such/folder.json", "folder"),
    ],
)
def test_a_bad_call_gets_one_line_with_no_secret(arguments, cause, capsys):
    assert main(arguments.split()) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert "SECRET" not in line


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("ledger import user:secret@db/ledger", "expected a file"),
        ("serve --upstream http://localhost --port 80", "own address"),
    ],
)
def test_a_slip_is_refused_in_any_spelling(capsys, words, cause):
    assert main(words.split()) == 2
    assert cause in (error := capsys.readouterr().err) and "secret" not in error


def test_a_quoted_key_for_measure_loses_its_quotes(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", '"sk-1"')
    assert MeasureSettings.model_construct().collect_headers()["x-api-key"] == "sk-1"
