import pytest

from fewbits.cli.main import main


@pytest.fixture
def fewbits(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder. Gives the exit code, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        code = main([str(word) for word in words])
        return code, *capsys.readouterr()

    return run
