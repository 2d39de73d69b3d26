"""Pins the command lines that users' scripts depend on. A change here breaks them."""

import re
import subprocess

import pytest

from jax_qnn import _native
from jax_qnn._cli import main

OPTIONS = "--backend --soc --placement --verify --tune --power --vtcm-mb --library-dir --cache-dir --log"
OPTIONS += " --dump --skip-workarounds --schedule --schedule-seed --context-mb"
FLAGS = {
    "doctor": "",
    "explain": f"--frozen --profile --compare --json --html {OPTIONS} --advise --full",
    "diff": "--html",
    "export": f"--frozen -o --output --format --range {OPTIONS}",
    "bench": "--layer",
    "matrix": "--layers --types --sizes --soc --json",
    "chips": "",
    "cache": "",
}
RUNNER_FLAGS = "--output --function --repeat --info --manifest --library-dir --soc --power --npu --no-checks"


def flags_in(help_text):
    """Those that head an entry, rather than being mentioned in one."""
    heads = re.findall(r"^  (-\S.*?)(?:  |$)", help_text, re.MULTILINE)
    return {flag for head in heads for flag in re.findall(r"(?:^|, )(--?[a-z-]+)", head)} - {"-h", "--help"}


def help_of(capsys, *words):
    with pytest.raises(SystemExit):
        main([*words, "--help"])
    return capsys.readouterr().out


def test_the_commands(capsys):
    text = help_of(capsys)
    assert re.findall(r"^    (\w+)", text, re.MULTILINE) == list(FLAGS)
    assert flags_in(text) == {"--version"}


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags_of_each_command(capsys, command):
    assert flags_in(help_of(capsys, command)) == set(FLAGS[command].split())


def test_the_flags_of_the_runner():
    text = subprocess.check_output([_native.PLUGIN_PATH.with_name("jax-qnn-run"), "--help"], text=True)
    assert flags_in(text) == set(RUNNER_FLAGS.split())
