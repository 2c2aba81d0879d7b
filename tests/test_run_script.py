"""`skerry run SCRIPT.py:FUNCTION`."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
SCRIPT = """
    print("loaded")
    def greet(name):
        print("hello", name)
        return len(name)
    async def main(driver, name="you"):
        [evaluator] = await driver.request(1)
        return evaluator.host, await evaluator.run(greet, name)
    async def broken(driver):
        [evaluator] = await driver.request(1)
        await evaluator.run(greet, None)
"""


@pytest.fixture
def run(python):
    def run(*args, source=SCRIPT):
        process = python(source, "-m", "skerry", "run", *args)
        out, err = process.communicate(timeout=60)
        return process.returncode, out, err

    return run


def test_output_and_the_result_are_printed(run):
    assert run("script.py:main", "all", "--cluster", "local?hosts=1") == (
        (0, "loaded\nhello all\n('host-1', 3)\n", "")
    )


def test_a_failure_shows_both_tracebacks_and_exits_with_1(run):
    status, _, err = run("script.py:broken")
    assert status == 1
    assert "in greet" in err
    assert "in broken" in err
    assert "asyncio" not in err


def test_a_script_saved_on_windows_runs(run):
    source = "\ufeffasync def main(driver):\r\n    return 'é'\r\n"
    assert run("script.py:main", source=source) == (0, "é\n", "")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["script.py"], "write script.py:FUNCTION"),
        (["missing.py:main"], "no file missing.py"),
        (["script.py:mian"], "did you mean 'main'"),
        (["script.py:main", "a", "b"], "too many positional arguments"),
        (["script.py:main", "--cluster", "lokal"], "did you mean 'local'"),
    ],
)
def test_misuse_exits_with_2_and_the_fix(run, args, message):
    status, _, err = run(*args)
    assert status == 2
    assert message in err
    assert "Traceback" not in err


def test_the_examples_run(run, output_of):
    assert run(f"{EXAMPLES}/train.py:train") == (0, "y = 3.0x + 2.0\n", "")
    assert "of them are 'self'" in output_of("", EXAMPLES / "word_count.py")
    status, out, _ = run(f"{EXAMPLES}/search.py:main")
    assert status == 0
    assert "was killed by signal SIGKILL; replacing it" in out
    assert out.endswith("answers match the one-process run.\n")
