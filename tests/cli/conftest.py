import sys

import pytest

from nputwin.cli.app import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and returns its status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nputwin", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run
