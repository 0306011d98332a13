import json
import math
import random

import pytest
import torch

from polyglance import Picker
from polyglance.errors import InputError, PackError
from polyglance.models.clip import ClipModel
from polyglance.packs.format import open_pack
from polyglance.pick.queries import PickQuery
from polyglance.teaching.loop import Budget, train
from polyglance.teaching.mta.senses import Record, read_records
from polyglance.teaching.objectives.alignment import KeyQueue, contrastive
from polyglance.teaching.recipes.mta import plan
from polyglance.teaching.request import Request
from polyglance.teaching.teach import teach

WORDS = ["".join(random.Random(seed).choices("abcdefgh", k=5)) for seed in range(40)]


@pytest.fixture
def from_words(tiny, tmp_path):
    path = tmp_path / "words.tsv"
    path.write_text("english\tswahili\n" + "".join(f"{word}\tki{word}\n" for word in WORDS))
    return lambda **more: Request(("sw",), {"dictionary": (path,)}, "pick", "mta", model=tiny, **{"steps": 3} | more)


@pytest.fixture
def from_records(tiny, tmp_path, paint):
    records = []
    for number, word in enumerate(WORDS[:24]):
        paint(tmp_path / "images" / f"{number}.jpg", number)
        texts = {
            f"{code}_{part}": f"{word} {code} {part[0]}" for code in ("en", "fa", "it") for part in ("concept", "gloss")
        }
        records.append({"word": word, "word_language": "it", "sense_id": number, "image_ids": [number], **texts})
    (path := tmp_path / "senses.json").write_text(json.dumps(records))
    inputs = {"senses": (path,)}
    return lambda **settings: Request(
        ("fa", "it"), inputs, "pick", "mta", tmp_path / "images", model=tiny, settings=settings
    )


def test_a_full_record_has_the_papers_eleven_views():
    record = Record("w", "it", "1", {"en": "ec", "fa": "fc", "it": "ic"}, {"en": "eg", "fa": "fg", "it": "ig"}, ())
    assert record.english_views() == ["A photo of ec, eg", "A photo of eg"]
    italian = [f"Una foto di {text}" for text in ("ic, ig", "ig", "w, ig", "w, ic")]
    assert sorted(record.other_views()) == sorted([" عکس fc, fg", " عکس fg", *italian])
    assert record.concept_views() == ["fc", "ic"]


def test_a_row_weighs_the_same_however_many_keys_match():
    positive = torch.tensor([[1, 1, 1, 0], [0, 0, 0, 0]]).bool()
    same = torch.ones(4, 2)
    assert contrastive(same[:2], same, positive, 1).item() == pytest.approx(math.log(4))
    assert contrastive(same[:2], same, positive, 1, normalize=False).item() == pytest.approx(3 * math.log(4))


def test_a_queue_hides_empty_slots_and_wraps_round():
    queue, none = KeyQueue(3, 2, torch.device("cpu")), (torch.empty(0, 2), torch.empty(0).long())
    queue.push(torch.ones(2, 2), torch.tensor([1, 2]))
    assert queue.after(*none)[1].tolist() == [1, 2]
    queue.push(torch.ones(2, 2), torch.tensor([3, 4]))
    assert queue.after(*none)[1].tolist() == [4, 2, 3]


@pytest.mark.parametrize(("momentum", "lags"), [(0.9, True), (0, False)])
def test_the_momentum_copy_lags_unless_momentum_is_zero(from_words, momentum, lags):
    lesson = plan(from_words(settings={"momentum": momentum}))
    train(lesson, Budget(steps=2))
    lesson.losses(random.Random(0), 2, 0.5)
    same = [torch.allclose(lesson.state()[name], x, atol=1e-7) for name, x in lesson.model.current().items()]
    assert all(same) != lags


@pytest.mark.parametrize(
    ("settings", "losses"),
    [
        ({"blocks": 0, "rank": 0}, {"image-text", "gloss", "concept"}),
        ({"image_loss": 0}, {"gloss", "concept"}),
        ({"language_loss": 0}, {"image-text"}),
    ],
)
def test_records_feed_the_losses_that_are_on_and_they_fall(from_records, settings, losses):
    report = train(plan(from_records(learning_rate=3e-3, batch_records=22, queue=1, **settings)), Budget(steps=6))
    assert set(report.losses) == losses
    assert sum(history[-1][1] - history[0][1] for history in report.losses.values()) < 0
    assert "fa name to photo, R@1" in report.after


def test_a_taught_language_is_detected_and_read_and_english_is_untouched(from_words, tiny):
    english = Picker(tiny).read(PickQuery("goose")).vectors
    folder, _ = teach(from_words())
    picker = Picker(tiny)
    taught = picker.read(PickQuery(f"ki{WORDS[0]}")).pick
    assert (taught.language, taught.understood_as, taught.pack) == ("sw", WORDS[0], str(folder))
    assert torch.equal(picker.read(PickQuery("goose")).vectors, english)


def test_a_saved_pack_gives_the_trained_vectors_and_refuses_another_model(from_words, tiny, make_model, tmp_path):
    folder, _ = teach(from_words(), tmp_path / "pack")
    model, lesson = ClipModel(tiny), plan(from_words(start=folder))
    saved = model.encode_texts(["kiabc"], model.adapt(open_pack(folder).tensors()))
    assert torch.allclose(saved, lesson.model(["kiabc"], lesson.model.current()), atol=1e-5)
    assert not torch.allclose(saved, model.encode_texts(["kiabc"]), atol=1e-4)
    with pytest.raises(PackError, match="was taught for"):
        Picker(make_model("CLIP", seed=1), [folder])


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"blocks": 9}, {"momentum": 2}, {"language_loss": 0}])
def test_impossible_settings_are_refused(from_words, settings):
    with pytest.raises(InputError):
        plan(from_words(settings=settings))


def test_too_few_entries_is_an_error(from_words, tmp_path):
    request = from_words()
    (tmp_path / "words.tsv").write_text("english\tswahili\ndog\tmbwa\n")
    with pytest.raises(InputError, match="only 1 usable"):
        plan(request)


def test_records_are_built_from_wordnets_and_photos_named_by_synset(command, ids, paint, tmp_path):
    wader, hoist = ids["wader"], ids["hoist"]
    paint(tmp_path / "images" / f"n{wader[:8]}_1.jpg", 0)
    paint(tmp_path / "images" / hoist / "1.jpg", 1)
    (tmp_path / "it.tab").write_text(f"{wader}\tgru\n{wader}\tgru cenerina\n{hoist}\tgru\n")
    out = tmp_path / "senses.json"
    assert (
        command("senses", "it", "--wordnet", tmp_path / "{lang}.tab", "--images", tmp_path / "images", "--out", out)[0]
        == 0
    )
    records = read_records(out, ["it"])
    assert len(records) == 4
    assert records[-1] == Record(
        "gru",
        "it",
        str(int(wader[:8])),
        {"en": "crane", "it": "gru cenerina"},
        {"en": "a tall wader of marshes"},
        (f"n{wader[:8]}_1.jpg",),
    )
