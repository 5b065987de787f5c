from playwright.sync_api import expect

from surgsynth import import_answers


def wait_for_item(page, position):
    expect(page.locator("#position")).to_contain_text(f"tem {position} of ")
    expect(page.locator("fieldset button").first).to_be_enabled()


def wait_until_saved(page):
    expect(page.locator("#status")).to_have_text("All answers are saved.")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def import_csv(study, text, **options):
    table = study.parent / "table.csv"
    table.write_bytes(text.encode())
    return import_answers(study, table, **options)
