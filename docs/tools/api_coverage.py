"""An MkDocs hook that fails the build if the API page lacks a public name."""

import importlib

from mkdocs.exceptions import PluginError
from mkdocs.structure.pages import Page

PUBLIC_MODULES = ("jaxposi", "jaxposi.frequentist", "jaxposi.plot")


def on_page_content(html: str, page: Page, **_: object) -> None:
    if page.file.src_uri != "api.md":
        return
    names = [
        f"{module}.{name}" for module in PUBLIC_MODULES for name in importlib.import_module(module).__all__
    ]
    if missing := [name for name in names if f'id="{name}"' not in html]:
        raise PluginError(f"api.md does not document {', '.join(missing)}")
