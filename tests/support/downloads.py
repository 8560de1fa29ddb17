"""Students' work as it arrives: a folder, a zip, or a platform's submission."""

import zipfile

from gnncheck.grading.intake.platforms import Sender
from gnncheck.grading.intake.submissions import Submission


def write_folder(path, files):
    """A name that ends in a slash is an empty folder."""
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (path / name).mkdir()
        else:
            (path / name).write_text(text)
    return path


def write_zip(path, files):
    path = path.with_suffix(".zip")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def sent(platform, name, number, **more):
    """Work from a platform, with no files."""
    sender = Sender(platform, name, number, **more)
    return Submission(str(sender), sender=sender)
