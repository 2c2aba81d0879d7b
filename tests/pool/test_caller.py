"""The calling process: its output, its signals and its end."""

import io
import os
import signal
import subprocess
import sys

import pytest
from support import echo, hold, notes, wait_until

import skerry

SLEEPERS = """
    import os, time, skerry
    def sleep(i):
        print(i, file=open("started", "a"), flush=True)
        time.sleep(60)
"""


@pytest.mark.parametrize(
    "use",
    [
        "with skerry.Pool(3) as pool: list(pool.map(sleep, range(100)))",
        "with skerry.Pool(3) as pool: pool.map(sleep, range(100))",
        "pool = skerry.Pool(3); [f.result() for f in [pool.submit(sleep, i) for i in range(100)]]",
        "pool = skerry.Pool(3)\n    try: list(pool.map(sleep, range(100)))\n"
        "    except KeyboardInterrupt: pool.shutdown(cancel_futures=True); raise",
    ],
)
def test_one_ctrl_c_ends_everything(python, use, tmp_path, survivors):
    script = python(f"{SLEEPERS}    {use}")
    wait_until(lambda: len(notes(tmp_path / "started")) == 3)
    os.killpg(script.pid, signal.SIGINT)
    _, err = script.communicate(timeout=20)
    assert err.count("Traceback") == 1
    assert err.endswith("KeyboardInterrupt\n")
    assert len(notes(tmp_path / "started")) == 3
    assert survivors() == []


@pytest.mark.parametrize(
    ("name", "error"),
    [("SIGINT", "KeyboardInterrupt"), ("SIGALRM", "TimeoutError"), ("SIGUSR1", "ValueError")],
)
def test_a_pool_loses_nothing_to_a_signal_handler_that_raises(output_of, name, error):
    assert (
        output_of(f"""
        import os, signal, threading, skerry
        armed = False
        def interrupt(*_):
            if armed: raise {error}
        signal.signal(signal.{name}, interrupt)
        def pester():
            while not done.wait(0.001): os.kill(os.getpid(), signal.{name})
        done, caught, total = threading.Event(), 0, 0
        with skerry.Pool(2) as pool:
            threading.Thread(target=pester).start()
            while caught < 100:
                for i, future in enumerate([pool.submit(abs, i) for i in range(50)]):
                    try:
                        try:
                            armed = True
                            future.result()
                        finally:
                            armed = False
                    except {error}:
                        caught += 1
                    assert future.result(20) == i
            done.set()
        print("intact")
        """)
        == "intact\n"
    )


def test_killing_the_caller_leaves_nothing(python, cluster, tmp_path, survivors):
    script = python(f"""{SLEEPERS}
    import ctypes, subprocess
    def hold_gil():
        subprocess.Popen(["sleep", "300"], start_new_session=True)
        print("gil", file=open("started", "a"), flush=True)
        ctypes.PyDLL(None).sleep(300)
    pool = skerry.Pool(3, cluster={cluster!r})
    pool.submit(hold_gil), pool.submit(sleep, 0).result()
    """)
    wait_until(lambda: len(notes(tmp_path / "started")) == 2)
    script.kill()
    wait_until(lambda: not survivors(), seconds=10)


def test_a_fork_of_a_killed_caller_keeps_no_worker_alive(python, survivors):
    script = python("""
        import os, time, skerry
        pool = skerry.Pool(2)
        pool.submit(int).result()
        if (copy := os.fork()) != 0:
            print(copy, flush=True)
        time.sleep(60)
    """)
    copy = int(script.stdout.readline())
    script.kill()
    wait_until(lambda: [process.pid for process in survivors()] == [copy], seconds=10)
    os.kill(copy, signal.SIGKILL)


def test_a_script_that_ends_waits_for_its_tasks(output_of):
    source = "import skerry, time\nskerry.Pool(1).submit(lambda: time.sleep(0.2) or print('done'))"
    assert output_of(source) == "done\n"


def test_output_arrives_while_the_task_runs(pool, monkeypatch, tmp_path):
    def chatty():
        print("héllo")
        subprocess.run(["echo", "from a child"])
        os.write(2, b"raw \xff\n")
        hold(tmp_path / "gate")

    monkeypatch.setattr(sys, "stdout", out := io.StringIO())
    monkeypatch.setattr(sys, "stderr", err := io.StringIO())
    future = pool.submit(chatty)
    wait_until(lambda: sorted(out.getvalue().splitlines()) == ["from a child", "héllo"])
    wait_until(lambda: err.getvalue() == "raw \ufffd\n")
    assert not future.done()
    (tmp_path / "gate").touch()


def test_output_arrives_whole_and_before_the_result(cluster, capsys):
    with skerry.Pool(2, cluster=cluster) as pool:
        for text in "no newline", "é" * 300_000, *map(str, range(100)):
            pool.submit(print, text, end="").result()
            assert capsys.readouterr().out == text


def test_a_flood_of_raw_output_arrives_whole(capsys):
    with skerry.Pool(1) as pool:
        pool.submit(subprocess.run, ["seq", "1000000"])
    assert capsys.readouterr().out.split() == [str(i) for i in range(1, 1_000_001)]


def test_files_that_a_worker_leaves_open_are_flushed(output_of, tmp_path):
    output_of("""
        import skerry
        def start():
            global LOG
            LOG = open("log", "w")
        with skerry.Pool(1, initializer=start) as pool:
            pool.submit(lambda: LOG.write("kept"))
    """)
    assert notes(tmp_path / "log") == ["kept"]


def test_a_pool_neither_resolves_names_nor_leaves_loopback(output_of, cluster):
    assert (
        output_of(f"""
        import sys
        def audit(event, args):
            if event in ("socket.gethostbyname", "socket.getaddrinfo", "socket.connect"):
                print(event, args)
            if event == "socket.bind" and args[1][0] != "127.0.0.1":
                print(event, args)
        sys.addaudithook(audit)
        import skerry
        with skerry.Pool(1, cluster={cluster!r}) as pool:
            print(pool.submit(abs, -1).result())
        """)
        == "1\n"
    )


def test_an_environment_that_is_not_utf8_arrives_unchanged(monkeypatch):
    monkeypatch.setitem(os.environb, b"ODD", b"\xff\xfe")
    with skerry.Pool(1) as pool:
        assert pool.submit(os.getenvb, b"ODD").result() == b"\xff\xfe"
        assert pool.submit(echo, "\udcff").result() == "\udcff"


def test_a_fork_of_the_caller_does_not_keep_workers_from_ending_cleanly(output_of):
    assert (
        output_of(
            """
        import atexit, os, signal, skerry
        with skerry.Pool(1) as pool:
            pool.submit(lambda: atexit.register(print, "clean") and None).result()
            if (copy := os.fork()) == 0:
                signal.pause()
        os.kill(copy, signal.SIGKILL)
        """,
            env=os.environ | {"PYTHONWARNINGS": "ignore"},
        )
        == "clean\n"
    )


def test_log_records_reach_the_callers_handlers_once(output_of):
    lines = output_of("""
        import logging, sys, skerry
        logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(name)s %(message)s")
        def work():
            logging.getLogger("app").debug("hidden")
            logging.getLogger("app").info("seen %s", [1])
            logging.getLogger("own").addHandler(logging.StreamHandler(sys.stdout))
            logging.getLogger("own").info("once")
            logging.error("failed", exc_info=KeyError(2))
        with skerry.Pool(1) as pool:
            pool.submit(work)
    """).splitlines()
    assert lines == ["app seen [1]", "once", "root failed", "KeyError: 2"]
