"""The shipped quickstart, shortened, run once under strace, and every command on its folder."""

import ipaddress
import json
import re
import shutil
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

import reca_search
from tests.browser import chromium
from tests.end_to_end.commands import PROGRAM, ROOT, Background, command, trials_in

QUICKSTART = ROOT / "studies/quickstart.yaml"
SHORT = {"finals.seeds": 2}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    home = tmp_path_factory.mktemp("quickstart")
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-s", "0", "-e", calls, "-o", home / "calls"]
    sets = [f"--set={key}={value}" for key, value in SHORT.items()]
    done = command(
        "run", QUICKSTART, *sets, cwd=home, under=strace if shutil.which("strace") else []
    )
    # Everything below reads the folder after a move.
    return home, (home / "runs/quickstart").rename(home / "moved"), done


@pytest.fixture
def folder(ran):
    return ran[1]


def test_it_tries_every_contender_and_finds_a_good_network(folder):
    trials = trials_in(folder)
    assert (len(trials), {trial.state for trial in trials}) == (20, {"COMPLETE", "PRUNED"})
    assert {trial.contender for trial in trials} == {"relu", "swish", "reca", "rrelu"}
    assert max(trial.value or 0 for trial in trials) > 0.95


def test_it_prints_progress_and_results_and_nothing_of_rays(ran):
    done = ran[2]
    assert done.stderr == ""
    assert not re.search(r"\x1b|\bray\b|\btune\b|pid=", done.stdout, re.IGNORECASE)
    for words in (
        "pruned at epoch",
        r"\nTuning: .* epochs",
        "tuning of relu",
        " left",
        "beta",
        "report.html",
    ):
        assert re.search(words, done.stdout)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_it_touches_no_address_but_loopback(ran):
    calls = (ran[0] / "calls").read_text()
    found = re.findall(r'inet_addr\("([^"]+)"|inet_pton\(AF_INET6, "([^"]+)"', calls)
    addresses = {ipaddress.ip_address(four or six) for four, six in found}
    assert addresses
    assert [a for a in addresses if not (getattr(a, "ipv4_mapped", None) or a).is_loopback] == []


def test_the_summary_keeps_the_contract(folder):
    summary = json.loads(command("report", folder, "--json").stdout)
    assert summary == json.loads((folder / "summary.json").read_text())
    best = trials_in(folder)[summary["best"]["trial"]]
    assert (summary["best"]["value"], summary["best"]["params"]) == (best.value, best.params)
    assert {(v["candidate"], v["baseline"]) for v in summary["verdict"]} == {
        ("reca", "relu"),
        ("rrelu", "relu"),
    }
    assert all(v["low"] <= v["difference"] <= v["high"] for v in summary["verdict"])


def test_running_it_again_trains_nothing(folder):
    before = trials_in(folder)
    results = reca_search.run(QUICKSTART, folder, SHORT, quiet=True)
    assert (trials_in(folder), len(results.trials)) == (before, 20)


def test_another_model_under_the_same_name_is_refused(folder):
    before = (folder / "optuna.db").read_bytes(), (folder / "study.yaml").read_bytes()
    changes = {"model": "resnet20", "data.per_class": 20, "training.recipe": "paper"}
    with pytest.raises(reca_search.InputError) as raised:
        reca_search.run(QUICKSTART, folder, SHORT | changes, quiet=True)
    for words in ("small_cnn -> resnet20", "per_class: unset -> 20", "standard -> paper", "--out"):
        assert words in str(raised.value)
    assert ((folder / "optuna.db").read_bytes(), (folder / "study.yaml").read_bytes()) == before


def test_a_stored_trial_trains_again_to_the_same_scores(folder):
    trial = next(t for t in trials_in(folder) if t.contender == "reca")
    printed = command("train", folder, "--trial", trial.number).stdout
    assert re.findall(r"validation top-1 ([\d.]+%)", printed) == [
        f"{top1:.2%}" for top1 in trial.curve
    ]


def test_the_exported_winner_has_its_recorded_test_accuracy_in_a_fresh_process(folder, tmp_path):
    command("export", folder, "--out", tmp_path / "winner.safetensors")
    program = """
import json, numpy, safetensors, torch, reca_search
from reca_search.tasks.images.data.prepare import prepare
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.records import IMAGES_FILE, LABELS_FILE
data = prepare(DataConfig(dataset="digits"))
images = numpy.fromfile(data.folder / IMAGES_FILE, "uint8").reshape(-1, 1, 8, 8)[-data.test_size:]
labels = numpy.load(data.folder / LABELS_FILE)[-data.test_size:]
guesses = reca_search.load_model("winner.safetensors")(torch.tensor(images) / 255).argmax(1)
stored = json.loads(safetensors.safe_open("winner.safetensors", "pt").metadata()["reca_search"])
print((guesses.numpy() == labels).mean(), stored["test_top1"])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    measured, recorded = map(float, printed.split())
    assert measured == pytest.approx(recorded, abs=1e-6)
    assert recorded > 0.9


def test_the_dashboard_shows_the_trials_and_cannot_change_them(folder):
    with Background([*PROGRAM, "dashboard", folder, "--port", 0]) as dashboard:
        url = dashboard.process.stdout.readline().split()[1]
        assert url.startswith("http://127.0.0.1:")
        with chromium() as browser:
            page = browser.new_page()
            page.set_default_timeout(90_000)
            page.goto(url)
            page.get_by_text("Intermediate values").first.wait_for()
            page.get_by_text("validation top-1").first.wait_for()
            page.goto(f"{url}/trials")
            for words in ("20 Trials", "role baseline", "parameters 3", "seconds", "reason"):
                page.get_by_text(words).first.wait_for()
        api = url.replace("/dashboard/", "/api/")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for request in (
            urllib.request.Request(api, method="DELETE"),
            urllib.request.Request(api, headers={"Host": "elsewhere.example"}),
        ):
            with pytest.raises(urllib.error.HTTPError, match="403"):
                opener.open(request)
        assert len(json.load(opener.open(api))["trials"]) == 20
