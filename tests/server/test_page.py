"""The page in headless Chromium. Without one these tests are skipped, except in CI."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = "<img src=x onerror=alert(1)>"
TOKEN = "a-token-for-the-tests"
LIT = re.compile(r"\blit\b")
PHONE = {"width": 360, "height": 740}
GIVE_FILE = """([type, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], `${type}.png`));
  const event = type === "drop" ? new DragEvent(type, { dataTransfer: data }) : new ClipboardEvent(type, { clipboardData: data });
  dispatchEvent(event);
}"""  # noqa: E501

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def visit(browser, serve):
    """Open the page of a new server. A script error, a broken content policy or a request to elsewhere is a failure."""
    page, faults, requested = browser.new_page(reduced_motion="reduce"), [], []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: requested.append(request.url.removeprefix("blob:")))

    def go(path="", **settings):
        page.goto(f"{serve(**settings).base_url}{path}")
        return page

    yield go
    page.close()
    assert not faults
    assert {url.split("/")[2] for url in requested} == {requested[0].split("/")[2]}


def upload(name, content):
    return {"name": name, "mimeType": "image/png", "buffer": content}


def submit(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def test_asking_shows_the_answer_with_linked_boxes_and_markup_as_text(visit, photo, models):
    page = visit()
    expect(page.get_by_role("button", name="Is there a zebra?")).to_be_visible()
    page.set_input_files("#ask-file", upload(f"{MARKUP}.png", photo()))
    expect(page.locator("#photo")).to_have_attribute("alt", f"{MARKUP}.png")
    page.select_option("#ask-form select", "en")
    submit(page, "Your question", question := f"👩‍👩‍👧 {MARKUP} where is the cafe\u0301?")
    expect(page.locator("#answer .question")).to_have_text(question)
    expect(page.locator("#answer .verdict")).to_have_text("red70% sure")
    expect(page.get_by_role("list", name="Runners-up")).to_have_text("blue20%")
    expect(page.get_by_role("status")).to_have_text("red, 70% sure.")
    assert page.locator("mark").all_text_contents() == ["cafe\u0301"]
    assert page.locator("#answer img").count() == 0

    box, mark, key = page.locator(".box"), page.locator("mark"), page.locator(".key")
    whole, part = page.locator("#photo").bounding_box(), box.bounding_box()
    expected = [whole["x"], whole["y"] + whole["height"] / 4, whole["width"] / 2, whole["height"] * 0.75]
    assert [part[side] for side in ("x", "y", "width", "height")] == pytest.approx(expected, abs=1)
    assert len({each.evaluate("e => e.style.getPropertyValue('--colour')") for each in (box, mark, key)}) == 1
    for point, other in ((mark.hover, box), (box.hover, mark), (key.focus, box)):
        page.locator("h1").first.hover()
        expect(other).not_to_have_class(LIT)
        point()
        expect(other).to_have_class(LIT)

    submit(page, "Your question", "Where is the dog?")
    expect(mark).to_have_text("dog")
    expect(page.locator("#earlier")).to_contain_text(MARKUP)
    assert models[0].encoded == 1


def test_photos_can_be_dropped_pasted_or_heic_and_errors_are_in_plain_words(visit, photo):
    page = visit()
    expect(page.locator("#photo")).to_have_attribute("alt", "An espresso on a saucer")
    for way in ("drop", "paste"):
        page.evaluate(GIVE_FILE, [way, list(photo())])
        expect(page.locator("#photo")).to_have_attribute("alt", f"{way}.png")
    page.set_input_files("#ask-camera", Path(__file__).parents[1] / "corner.heic")
    expect(page.get_by_role("status")).to_have_text("Photo: corner.heic")

    problem = page.locator("#ask-problem")
    page.set_input_files("#ask-file", upload(f"{MARKUP}.png", b"text"))
    expect(problem).to_contain_text(f"{MARKUP}.png is not a photo.")
    submit(page, "Your question", "นี่คืออะไร")
    expect(problem).to_contain_text("Choose a language from the menu")
    page.route("**/api/ask", lambda route: route.abort())
    submit(page, "Your question", "Who is it?")
    expect(problem).to_contain_text("The server cannot be reached.")


def test_other_scripts_keep_their_direction_and_their_spans_on_a_phone(visit):
    page = visit()
    page.set_viewport_size(PHONE)
    expect(page.get_by_role("button", name="Is there a zebra?")).to_be_visible()
    cases = [
        ("fa", "🙂 فنجان چه رنگی است؟", [2, 7], "فنجان", "rtl"),
        ("bn", "🐈🐈 ছোট গাড়ি কোথায়?", [3, 4], "ছো", "ltr"),  # The span ends between a letter and its vowel sign.
        ("ko", "🇰🇷 고양이는 어디에 있습니까?", [3, 6], "고양이", "ltr"),
        ("zh", "𠮷的杯子里有什么？" + "x" * 200, [2, 4], "杯子", "ltr"),
    ]
    for lang, question, span, marked, direction in cases:
        evidence = [{"phrase": marked, "span": span, "box": [0, 0, 600, 400], "score": 0.9}]
        reply = {"question": question, "language": lang, "understood_as": "what?", "evidence": evidence}
        reply |= {"answer": marked, "answer_english": "cup", "confidence": 0.5, "alternatives": []}
        page.route("**/api/ask", lambda route, _, reply=reply: route.fulfill(json=reply))
        submit(page, "Your question", question)
        expect(page.locator(f"#answer .question[lang={lang}]")).to_have_css("direction", direction)
        assert page.locator("mark").all_text_contents() == [marked]
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_picking_from_the_folder_and_from_uploads_by_keyboard(visit, folder, photo):
    page = visit(photos=folder)
    names = page.locator("#grid .caption bdi")
    expect(names).to_have_count(3)
    page.get_by_role("tab", name="Ask").press("ArrowRight")
    submit(page, "What to look for", "colour")
    expect(page.get_by_role("radio", name="the colour red")).to_be_checked()
    expect(names.first).to_have_text("rose.png")
    page.get_by_role("radio", name="the colour red").press("ArrowUp")
    expect(names.first).to_have_text("sea/wave #1.png")
    expect(page.get_by_role("radio", name="the colour blue")).to_be_focused()
    expect(page.locator("#grid img").first).to_have_js_property("naturalWidth", 200)

    files = [upload('"a".png', photo("blue")), upload(f"{MARKUP}.png", photo()), upload("<b>notes.png", b"text")]
    page.set_input_files("#pick-files", files)
    expect(names).to_have_text([f"{MARKUP}.png", "'a'.png"])
    expect(page.locator("#skipped")).to_contain_text("<b>notes.png is not a photo")
    page.locator("#grid button").first.press("Enter")
    expect(page.locator("#photo")).to_have_attribute("alt", f"{MARKUP}.png")
    expect(page.get_by_label("Your question")).to_be_focused()


def test_the_token_comes_from_the_link_or_is_asked_for(visit):
    page = visit("#token=an-old-token", token=TOKEN)
    expect(page.get_by_role("dialog")).to_contain_text("That token is not this server's")
    assert "token" not in page.url
    submit(page, "Token", TOKEN)
    page.get_by_role("button", name="Is there a zebra?").click()
    expect(page.locator("mark")).to_have_text("zebra")

    page.evaluate("sessionStorage.clear()")
    page.get_by_role("link", name="API").click()
    expect(page.get_by_role("heading", name="POST /api/pick")).to_be_visible()
    page.goto(page.url.replace("docs", f"#token={TOKEN}"))
    expect(page.get_by_role("button", name="Is there a zebra?")).to_be_visible()
