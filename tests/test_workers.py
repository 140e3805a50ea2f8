"""Several searches at once, and the shortcuts that int8 takes."""

import itertools
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import s2s as api
from s2s import ops
from s2s.search import workers
from s2s.store.shards import read_table


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_workers_share_the_threads_and_keep_the_callers_operations():
    operations, meeting = ops.Operations(torch.float32), threading.Barrier(2)

    def work():
        seen = torch.get_num_threads(), torch.is_grad_enabled(), ops.active()
        meeting.wait(60)
        yield seen

    with ops.using(operations):
        assert list(workers.together(work, 2, meeting.abort)) == [(1, False, operations)] * 2
    assert torch.get_num_threads() == 2


def test_a_failure_or_an_early_exit_stops_every_worker():
    before, numbers, stopped = threading.active_count(), itertools.count(), threading.Event()

    def work():
        while not stopped.is_set():
            if (number := next(numbers)) == 50:
                raise KeyError(number)
            yield number

    with pytest.raises(KeyError):
        list(workers.together(work, 2, stopped.set))
    stopped.clear()
    endless = workers.together(work, 2, stopped.set)
    next(endless)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.get_num_threads).result() == 2
    endless.close()
    assert threading.active_count() == before


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_process_gets_an_error_and_not_a_signal(trained):
    model = api.load(trained)
    model.decode("1 2.")
    if not model.hardware.operations().suits_threads():
        pytest.skip("only OpenMP minds a fork")
    torch.set_num_threads(1)
    if not (child := os.fork()):
        try:
            model.decode("1 2.")
        except api.S2SError as error:
            os._exit(7 if "spawn" in str(error) else 1)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("options", [{"beam": 1}, {"beam": 4, "no_repeat": 1}, {"sample": True}])
def test_workers_give_the_outputs_and_scores_of_one_thread(trained, digits, precision, options):
    model = api.load(trained, precision=precision)
    sources = read_table(digits, "train")["source"].to_pylist()[:500]
    shared = model.search(sources, **options)
    torch.set_num_threads(1)
    alone = model.search(sources, **options)
    assert [output.text for output in shared] == [output.text for output in alone]
    assert [output.score for output in shared] == [output.score for output in alone]


def test_the_shortlist_is_the_tokens_of_the_training_targets(trained, digits):
    model = api.load(trained, precision="int8")
    written = set(read_table(digits, "train")["target_ids"].combine_chunks().flatten().to_pylist())
    assert set(model.task.written.nonzero()[0]) == written

    def drawn(**options):
        texts = model.decode(["1 2 3."] * 40, temperature=50, max_length=10, **options)
        return set("".join(texts))

    letters = set("".join(read_table(digits, "train")["target"].to_pylist()))
    assert drawn() <= letters
    assert not drawn(shortlist=False) <= letters
    assert model.decode("1 2.", force_prefix="7").startswith("7")


def test_int8_translates_and_scores_nearly_as_fp32_does(trained, digits):
    sources = read_table(digits, "test")["source"].to_pylist()
    exact, fast = (api.load(trained, precision=p).search(sources) for p in ("fp32", "int8"))
    assert sum(a.text != b.text for a, b in zip(exact, fast, strict=True)) <= 1
    assert [o.score for o in fast] == pytest.approx([o.score for o in exact], abs=0.05)


def test_a_mean_of_models_that_wrote_different_tokens_has_no_shortlist(trained, tmp_path):
    (tmp_path / "more.tsv").write_text("".join(f"{n} 0.\tQ{n}\n" for n in range(60)))
    more = api.tokenize(api.prepare("translate", train="more.tsv", langs="nb-en"), like=trained)
    tuned = api.train(more, model=trained, max_steps=1)
    before, after = (api.load(model).task.written for model in (trained, tuned))
    assert (after >= before).all() and after.sum() > before.sum()
    mean = api.average(trained, tuned)
    assert json.loads((mean.path / "config.json").read_text())["written"] is None
