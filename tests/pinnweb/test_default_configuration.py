import re
import stat
import subprocess
import sys

import pytest
import yaml
from django.conf import settings
from django.core.management import call_command, get_commands, load_command_class

from pinnweb.cli import USAGE
from tests.support.deployment import LocalDeployment


def test_default_server_binds_loopback_and_restricts_permissions(tmp_path):
    with LocalDeployment(tmp_path) as deployment:
        home = tmp_path / "new"
        deployment.env["PINNWEB_HOME"] = str(home)
        server = deployment.start_server("--no-worker")
        listening_addresses = [
            connection.laddr.ip for connection in server.net_connections() if connection.status == "LISTEN"
        ]
        assert listening_addresses == ["127.0.0.1"]
        assert [stat.S_IMODE(path.stat().st_mode) for path in (home, home / "secret-key")] == [0o700, 0o600]

        not_found_response = deployment.web_session.get(f"{deployment.url}/no-such-page")
        assert not_found_response.status_code == 404 and "DEBUG" not in not_found_response.text
        assert "default-src 'self'" in not_found_response.headers["Content-Security-Policy"]
        assert (
            deployment.web_session.get(f"{deployment.url}/", headers={"Host": "example.org"}).status_code
            == 400
        )
        assert deployment.web_session.get(f"{deployment.url}/static/css/pinnweb.css").ok
        assert not any("torch" in mapping.path for mapping in server.memory_maps())

        second_server = deployment.run_command("serve", "--port", deployment.port)
        assert second_server.returncode == 2 and "--port" in second_server.stderr


def test_https_url_passes_deployment_check_and_redirects_http(tmp_path):
    with LocalDeployment(tmp_path, {"PINNWEB_URL": "https://pinn.example.org"}) as deployment:
        completed = deployment.run_command("check", "--deploy", "--fail-level", "WARNING")
        assert (completed.returncode, completed.stderr) == (0, "")

        server = deployment.start_command(
            "serve", "--no-worker", "--port", deployment.port, stdout=subprocess.PIPE
        )
        assert any("https://pinn.example.org/accounts/" in line for line in server.stdout)
        request_options = {"url": f"{deployment.url}/accounts/sign-in/", "allow_redirects": False}
        http_response = deployment.web_session.get(**request_options, headers={"Host": "pinn.example.org"})
        assert http_response.headers["Location"] == "https://pinn.example.org/accounts/sign-in/"
        proxied_response = deployment.web_session.get(
            **request_options, headers={"Host": "pinn.example.org", "X-Forwarded-Proto": "https"}
        )
        assert proxied_response.status_code == 200 and "Secure" in proxied_response.headers["Set-Cookie"]
        assert deployment.get_health()["database"]


@pytest.mark.parametrize(
    "variables",
    [{"DATABASE_URL": "mysql://db/x"}, {"PINNWEB_URL": "pinn.example.org"}, {"REDIS_URL": "localhost"}],
)
def test_invalid_environment_variable_is_named_in_error(tmp_path, variables):
    completed = LocalDeployment(tmp_path, variables).run_command("worker")
    assert completed.returncode == 2 and completed.stderr.startswith(*variables)


def test_help_lists_commands_without_creating_data_directory(tmp_path):
    completed = LocalDeployment(tmp_path, {"PINNWEB_HOME": str(tmp_path / "new")}).run_command("--help")
    assert (completed.returncode, completed.stdout.strip(), list(tmp_path.iterdir())) == (0, USAGE, [])
    project_commands = {name for name, app in get_commands().items() if app.startswith(("apps.", "workers"))}
    assert set(re.findall(r"^  (\w+)", USAGE, re.MULTILINE)) == project_commands


def test_command_and_worker_startup_defers_slow_imports(tmp_path):
    script = "import sys, workers.foreground, workers.worker_process\n"
    script += "print({'celery', 'scipy', 'sympy'} & {*sys.modules})"
    completed = LocalDeployment(tmp_path).run_command("shell", "--no-imports", "--command", script)
    assert completed.stdout == "set()\n", completed.stderr


def test_models_match_migrations(db):
    call_command("makemigrations", "--check", "--dry-run")


def test_compose_file_uses_existing_options_and_variables():
    services = yaml.safe_load((settings.ASSETS_DIRECTORY / "deploy/compose.yaml").read_text())["services"]
    settings_text = (settings.ASSETS_DIRECTORY / "pinnweb/settings.py").read_text()
    assert [name for name, service in services.items() if "ports" in service] == ["proxy"]
    for name in ("web", "worker", "gpu-worker"):
        command, *options = services[name]["command"]
        load_command_class("workers", command).create_parser("pinnweb", command).parse_args(options)
        assert all(f'"{variable}"' in settings_text for variable in services[name]["environment"])


def test_command_module_does_not_import_numpy_before_limiting_threads():
    script = "import pinnweb.cli, sys; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
