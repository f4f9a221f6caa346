"""Builds the manual as a web site. `nox -s docs` runs it.

The Markdown is written for GitHub and has nothing of Sphinx's in it. So `pages` copies it to a
folder of sources and adjusts its links, `reference` adds pages from the docstrings, and Sphinx
builds that folder, with the hooks in `extension`. No step uses the network.
"""
