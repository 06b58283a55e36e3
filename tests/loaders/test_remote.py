"""`host:path`, against a real sshd on the loopback address, and against mock ssh scripts."""

import getpass
import io
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from perfdive.loaders import InputError, load
from perfdive.loaders.inputs import Inputs
from tests.support import find_row, get_report, require_program, require_resource, run_cli, wait_until
from tests.support.results import write_file

RUN_LOCALLY = 'for command; do :; done; eval "exec $command"'


@pytest.fixture(scope="module")
def ssh_config(tmp_path_factory):
    """Start sshd, and return a client configuration in which `board` is that server."""
    sshd, keygen, directory = (
        require_program("sshd"),
        require_program("ssh-keygen"),
        tmp_path_factory.mktemp("ssh"),
    )
    require_resource(os.geteuid() or Path("/run/sshd").is_dir(), "/run/sshd, for sshd as root")
    for name in ("host", "user"):
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", directory / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (directory / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\n"
        "StrictModes no\nPidFile none\nPasswordAuthentication no\nPermitRootLogin prohibit-password\n"
        "UsePAM yes\n"
    )
    (directory / "known").write_text(f"[127.0.0.1]:{port} {(directory / 'host.pub').read_text()}")
    (directory / "config").write_text(
        f"Host *\n HostName 127.0.0.1\n Port {port}\n User {getpass.getuser()}\n"
        f" IdentityFile {directory}/user\n"
        f" IdentitiesOnly yes\n UserKnownHostsFile {directory}/known\n BatchMode yes\n"
        " RemoteCommand echo interactive login\n"
        " RequestTTY force\n"
    )
    with subprocess.Popen([sshd, "-D", "-f", directory / "sshd_config", "-E", directory / "log"]) as daemon:
        for _ in range(100):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield directory / "config"
        daemon.terminate()


@pytest.fixture
def install_ssh(tmp_path, monkeypatch):
    """Return a function that installs a mock `ssh`. Assert afterwards that no temporary file remains."""
    for name in ("bin", "scratch", "local"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "local")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))

    def install_script(script):
        (tmp_path / "bin/ssh").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin/ssh").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    yield install_script
    assert not list((tmp_path / "scratch").iterdir())


@pytest.fixture
def remote_directory(ssh_config, install_ssh, tmp_path):
    install_ssh(f'exec {require_program("ssh")} -F {ssh_config} "$@"')
    for name, cost in (("old", 1000), ("new", 3000)):
        (tmp_path / "remote" / name).mkdir(parents=True)
        (tmp_path / "remote" / name / "cpu.folded").write_text(f"main;work {cost}\n")
    return tmp_path / "remote"


@pytest.mark.parametrize("suffix", ["", "/", "/cpu.folded", "/*.folded"])
def test_remote_directories_files_and_patterns_are_loaded(remote_directory, suffix):
    report = get_report(
        "symbols", f"board:{remote_directory}/old{suffix}", f"board:{remote_directory}/new{suffix}"
    )
    assert (report["runs"], find_row(report["rows"], symbol="work")["change"]) == (["old", "new"], 2)


def test_remote_path_is_relative_to_home(remote_directory):
    relative = os.path.relpath(remote_directory, Path.home())
    assert get_report("symbols", f"a=board:~/{relative}/old", f"b=board:{relative}/new")["runs"] == ["a", "b"]


@pytest.mark.parametrize(
    "name", ["a b", "$(touch ran)", "x;touch ran", "`touch ran`", "it's", "--help", "[x]"]
)
def test_remote_path_is_not_shell_code(remote_directory, name):
    (remote_directory / name).write_text("main;work 7\n")
    assert (
        find_row(get_report("symbols", f"board:{remote_directory}/{name}")["rows"], symbol="work")["cost"]
        == 7
    )
    status, _, error = run_cli("report", f"board:{remote_directory}/{name}.absent")
    assert (status, error.endswith(": no such file or directory\n")) == (2, True)
    assert not (remote_directory / "ran").exists()


def test_stamp_follows_edits_and_deletion_and_load_fetches_again(remote_directory):
    file = remote_directory / "old/cpu.folded"
    with Inputs([f"board:{file}"]) as inputs:
        stamp = inputs.get_stamp()
        assert inputs.load().symbols["cost"].max() == 1000
        assert inputs.get_stamp() == stamp
        file.write_text("main;work 2000\n")  # the same size, and usually the same second
        assert (edited_stamp := inputs.get_stamp()) != stamp
        assert inputs.load().symbols["cost"].max() == 2000
        file.unlink()
        assert inputs.get_stamp() not in (stamp, edited_stamp)
        with pytest.raises(InputError, match="no such file"):
            inputs.load()


@pytest.fixture
def local_ssh(install_ssh):
    """Run the remote script on this machine, where `old/cpu.folded` exists."""
    write_file("old/cpu.folded", "main;work 1000\n")
    install_ssh(RUN_LOCALLY)


@pytest.mark.parametrize(
    ("message", "is_loaded"),
    [
        ("tar: ./old/cpu.folded: file changed as we read it", True),
        ("tar: can't open './old/b.txt': Permission denied", False),
        ("tar: ./old/b.txt: Permission denied", False),
        ("", False),
    ],
    ids=["GNU", "BusyBox", "toybox", "no message"],
)
def test_tar_status_1_is_accepted_only_for_a_changed_file(local_ssh, install_ssh, message, is_loaded):
    install_ssh(f'({RUN_LOCALLY}); echo "{message}" >&2; exit 1')
    status, _, error = run_cli("report", "board:old")
    assert status == (0 if is_loaded else 2)
    assert is_loaded or message in error


def test_busybox_fetches_stamps_and_reports_an_unreadable_file(local_ssh, install_ssh, tmp_path):
    (tmp_path / "busybox").mkdir()
    for name in ("sh", "tar", "find", "stat"):
        (tmp_path / "busybox" / name).symlink_to(require_program("busybox"))
    install_ssh(f"PATH={tmp_path}/busybox; {RUN_LOCALLY}")
    with Inputs(["board:old"]) as inputs:
        stamp = inputs.get_stamp()
        assert inputs.load().symbols["cost"].max() == 1000
        assert inputs.get_stamp() == stamp
        Path("old/b.txt").symlink_to("absent")
        write_file("old/cpu.folded", "main;work 12345\n")
        assert inputs.get_stamp() != stamp
        with pytest.raises(InputError, match=r"b\.txt"):
            inputs.load()


def test_broken_remote_link_is_unread(local_ssh):
    Path("old/b.txt").symlink_to("absent")
    assert [(notice.file, notice.kind) for notice in load("board:old").notices] == [
        ("board:old/b.txt", "unread")
    ]


def test_connection_has_progress_text_and_timeouts(local_ssh, install_ssh, monkeypatch):
    install_ssh(f'echo "$@" > arguments; {RUN_LOCALLY}')
    messages = []
    with Inputs(["board:old"], connection_progress=messages.append) as inputs:
        assert messages == ["Connecting to board (timeout 30 s)", "Copying board:old"]
        assert {"-oConnectTimeout=30", "-oServerAliveInterval=5"} <= set(
            Path("arguments").read_text().split()
        )
        inputs.load()
        install_ssh("exec sleep 100")
        monkeypatch.setattr("perfdive.loaders.remote.STAMP_TIMEOUT_SECONDS", 0.1)
        with pytest.raises(InputError, match="no reply"):
            inputs.get_stamp()


def test_close_cancels_a_stalled_fetch_and_deletes_every_copy(local_ssh, install_ssh, tmp_path):
    with ThreadPoolExecutor() as executor, Inputs(["board:old"]) as inputs:
        inputs.load()
        install_ssh("touch started; exec sleep 1000")
        reload = executor.submit(inputs.load)
        wait_until(Path("started").exists)
        inputs.close()
        assert not list((tmp_path / "scratch").iterdir())
        assert isinstance(reload.exception(), InputError)


def test_copies_are_deleted_when_the_process_is_killed(local_ssh, tmp_path):
    code = "import os; from perfdive.loaders.inputs import Inputs; a = Inputs(['board:old']).__enter__()"
    environment = {**os.environ, "TMPDIR": str(tmp_path / "scratch")}
    result = subprocess.run([sys.executable, "-c", f"{code}; os.kill(os.getpid(), 9)"], env=environment)
    assert result.returncode == -9
    wait_until(lambda: not list((tmp_path / "scratch").iterdir()))


def test_host_is_not_parsed_as_an_ssh_option(install_ssh):
    install_ssh("touch ran")
    assert run_cli("report", "a=-oProxyCommand=x:path")[0] == 2
    assert not Path("ran").exists()


@pytest.mark.parametrize("member", ["../../escaped", "{root}/escaped", "link/escaped"])
def test_archive_member_cannot_escape_the_directory(install_ssh, tmp_path, member):
    with tarfile.open(tmp_path / "reply", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        file = tarfile.TarInfo(member.format(root=tmp_path))
        file.size = 4
        archive.addfile(file, io.BytesIO(b"a 1\n"))
    install_ssh(f"cat {tmp_path}/reply")
    assert run_cli("report", "board:results")[0] == 2
    assert not (tmp_path / "escaped").exists()


def test_ssh_error_message_is_reported(install_ssh):
    install_ssh("echo 'Permission denied (publickey).' >&2; exit 255")
    assert (
        run_cli("report", "board:results")[2] == "perfdive: board:results: Permission denied (publickey).\n"
    )
