"""The result type of `label`."""

from dataclasses import dataclass
from pathlib import Path

from surgsynth.reports.result import Result


@dataclass(frozen=True)
class LabellingPage(Result):
    """A labelling page that is being served. The counts are those at its start.

    Attributes:
        link: The page's URL. It contains a secret unless the host is a loopback address.
        dataset: The dataset's directory, in which the labels are saved.
        classes: The class names. If there are none, the page asks for them.
        frames: The number of frames. Each view of a stereo pair counts.
        labelled: The number of frames whose labels a person has confirmed.
        read_only: The number of frames whose label files the page cannot rewrite without loss.
    """

    link: str
    dataset: Path
    classes: list[str]
    frames: int
    labelled: int
    read_only: int

    def get_summary_parts(self) -> list[str]:
        """Return the counts and the link."""
        read_only_text = (
            f"{self.read_only} frames are read-only. To edit them, label a copy: "
            f"surgsynth prepare {self.dataset} --keep-all --out DIRECTORY"
        )
        return [
            f"{self.labelled} of the {self.frames} frames in {self.dataset} are labelled.",
            read_only_text if self.read_only else "",
            f"Open {self.link} in a browser.",
        ]
