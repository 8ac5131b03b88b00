"""How Sphinx builds the manual and the reference. `make docs` runs it."""

import re
import sys
import typing
import warnings
from pathlib import Path

from sphinx.util import logging

sys.path.insert(0, str(Path(__file__).parents[1]))

import mcpkit
from tests import test_public_api as api

# sphinx-autodoc-typehints causes one for each docstring.
warnings.filterwarnings("ignore", message=".*set_application")

project = html_title = "mcpkit"
release = mcpkit.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_autodoc_typehints",
]
html_theme = "furo"  # it loads no font or script from another host
html_show_copyright = False
html_copy_source = False
suppress_warnings = ["config.cache"]  # a function among these settings cannot be cached
myst_heading_anchors = 3
default_role = "py:obj"
toc_object_entries_show_parents = "hide"
python_maximum_signature_line_length = 90
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "object, dict, list, BaseException, Sequence",
    "show-inheritance": True,
}
autodoc_member_order = "bysource"
napoleon_custom_sections = [("Attributes", "params_style")]
rst_epilog = ".. |colon| unicode:: U+3A"
always_document_param_types = True
always_use_bars_union = True
typehints_document_rtype_none = False
typehints_document_overloads = False


PUBLIC = {path for path, _ in api.public_things()}


def add_navigation(app, page, source):
    if page == "index":
        source[0] += "\n```{eval-rst}\n.. include:: navigation.inc\n```\n"


def typehints_formatter(hint, config):
    """Name each class as users import it, and ``**options`` by its keywords."""
    if typing.get_origin(hint) is typing.Unpack:
        return ", ".join(f"``{name}``" for name in typing.get_args(hint)[0].__annotations__)
    if name := api.STAND_INS.get(getattr(hint, "__name__", None)):
        return f"`{name}`"
    for path, thing in api.EXPORTED.items():
        if hint is thing:
            return f":py:class:`~{path}`"
    return None


def keep_colons(app, kind, path, thing, options, lines):
    """napoleon would take what precedes a colon in a property's first line for its type."""
    if kind in ("property", "attribute") and lines:
        lines[0] = re.sub(r":(?= |$)", r"\\ |colon|", lines[0])


def index_attributes(app, kind, path, thing, options, lines):
    """Let search and links find the names in a class's "Attributes" section."""
    section = "\n".join(lines).partition("\nAttributes:\n")[2].partition("\n\n")[0]
    for name in ", ".join(re.findall(r"^    (\w[\w, ]*):", section, re.MULTILINE)).split(", "):
        if name and f"{path}.{name}" not in PUBLIC:
            lines[:0] = [f".. attribute:: {name}", "   :no-typesetting:", ""]


def hide_constructor(app, kind, path, thing, options, signature, returns):
    return ("", None) if path in api.MADE_BY_MCPKIT or thing is mcpkit.Default else None


def hide_parameters(app, kind, path, thing, options, lines):
    if path in api.MADE_BY_MCPKIT or thing is mcpkit.Default:
        lines[:] = [line for line in lines if not re.match(":(param|type) ", line)]


def show_public_bases(app, path, thing, options, bases):
    bases[:] = api.promised_bases(thing) or [object]


def choose_members(app, kind, name, thing, skip, options):
    """Skip the members of a class that tests/test_public_api.py does not count as public."""
    owner = app.env.current_document.autodoc_class
    if kind == "module" or not owner:
        return None
    return f"{app.env.current_document.autodoc_module}.{owner}.{name}" not in PUBLIC


def check_complete(app, environment):
    """`make docs` fails on any warning."""
    for path in sorted(PUBLIC - environment.domains["py"].objects.keys()):
        logging.getLogger(__name__).warning("%s is public, and not in the reference", path)


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-signature", hide_constructor, priority=100)
    app.connect("autodoc-process-docstring", hide_parameters, priority=900)
    app.connect("autodoc-process-docstring", index_attributes, priority=100)
    app.connect("autodoc-process-docstring", keep_colons, priority=100)
    app.connect("autodoc-process-bases", show_public_bases)
    app.connect("autodoc-skip-member", choose_members)
    app.connect("env-check-consistency", check_complete)
