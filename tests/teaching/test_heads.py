import random

import torch

from polyglance.models.blip.answers import Draft
from polyglance.models.blip.phrases import Relation, Tag
from polyglance.teaching.heads.answers import AnswerLesson, Case, logistic_fit
from polyglance.teaching.heads.boxes import BoxLesson, View
from polyglance.teaching.heads.grammar import Grammar
from polyglance.teaching.loop import Budget, train


def lit_rectangle(rng):
    """A view whose attention maps light up one rectangle of an 8 by 8 grid."""
    x, y, width, height = rng.randrange(4), rng.randrange(4), rng.randint(2, 4), rng.randint(2, 4)
    maps = torch.randn(2, 8, 8, 4) * 0.2
    maps[0, y : y + height, x : x + width] += 2
    boxes = [torch.tensor([[x, y, x + width, y + height]]) / 8, torch.empty(0, 4)]
    return View(torch.randn(3, 64, 8), maps.flatten(1, 2), torch.tensor([2.0, -2.0]), boxes)


def test_the_box_head_learns_boxes_from_attention():
    torch.manual_seed(0)
    rng = random.Random(0)
    views = [lit_rectangle(rng) for _ in range(220)]
    report = train(BoxLesson(views[20:], views[:20]), Budget(steps=80))
    assert report.before["best box at IoU 0.5"] < 0.6 < 0.85 < report.after["best box at IoU 0.5"]
    assert report.after["absent things boxed"] == 0


def test_generated_links_join_things_of_the_same_question():
    grammar = Grammar(["cat", "fire truck"], ["red"], random.Random(0))
    asked = set()
    for words in (grammar.question() for _ in range(500)):
        assert all(word.text.isalpha() and word.text.islower() for word in words)
        for word in words:
            for _, other in filter(None, (word.placed, word.asked)):
                assert word.tag in (Tag.HEAD, Tag.ASKS)
                assert other is None or (other in words and other.tag == Tag.HEAD)
            asked.add(word.asked and word.asked[0])
    assert asked == {None, *Relation} - {Relation.NONE, Relation.NEAR}


def test_the_logistic_fit_recovers_its_weights():
    torch.manual_seed(0)
    inputs, weights = torch.randn(4000, 2), torch.tensor([2.0, -1.0])
    fitted = logistic_fit(inputs, (inputs @ weights).sigmoid().bernoulli(), torch.zeros(2))
    torch.testing.assert_close(fitted, weights, atol=0.15, rtol=0)


def test_the_answer_head_learns_to_prefer_an_offered_answer_in_a_closed_set_only():
    torch.manual_seed(0)

    def draft(allowed):
        answers = {"couch": 0.6, "sofa": 0.3}
        return Draft("a sofa or a bed?", [1, 2], torch.randn(2, 8), answers, allowed, [], [], None)

    cases = [Case(draft({"couch", "sofa", "yes"}), "sofa") for _ in range(40)]
    lesson = AnswerLesson(cases[5:], cases[:5])
    report = train(lesson, Budget(steps=60))
    assert (report.before["accuracy"], report.after["accuracy"]) == (0, 1)
    closed, free = lesson.head.rank([cases[0].draft, draft(None)])
    assert [answer for answer, _ in closed] == ["sofa", "couch"]
    assert [answer for answer, _ in free] == ["couch", "sofa"]
