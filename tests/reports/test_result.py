from dataclasses import dataclass

from surgsynth.reports.result import Result


@dataclass
class ExampleResult(Result):
    class_name: str

    def get_summary_parts(self):
        return [f"Found {self.class_name}.", "", [["Class", "AP"], [self.class_name, "0.5"]]]


def test_summary_aligns_tables_and_skips_empty_parts():
    assert ExampleResult("tip").summary() == "Found tip.\nClass   AP\ntip    0.5"


def test_notebook_html_escapes_user_text():
    assert ExampleResult("<b>")._repr_html_() == (
        "<p>Found &lt;b&gt;.</p><table><tr><th>Class</th><th>AP</th></tr>"
        "<tr><td>&lt;b&gt;</td><td>0.5</td></tr></table>"
    )
