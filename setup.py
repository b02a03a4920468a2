"""Reads the version and the requirements from settings.ini, where they are stated once."""

from configparser import ConfigParser

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
setup(
    version=settings["version"],
    packages=[*find_packages(include=["xaipaper*"]), "xaipaper.notebooks", "xaipaper.assets"],
    package_dir={"xaipaper.notebooks": "nbs/papers", "xaipaper.assets": "data"},
    install_requires=settings["requirements"].split(),
    extras_require={extra: settings[f"{extra}_requirements"].split() for extra in ("lab", "cluster", "dev")},
)
