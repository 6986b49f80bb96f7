"""Look-ups in checks/packages.toml."""

from opdoctor.toml_files import read


def manager_of(distributions: list[str]) -> str | None:
    """Gives the package manager for os-release's ID, followed by its ID_LIKE."""
    managers = read("packages.toml")["managers"].items()
    return next(
        (m for d in distributions for m, row in managers if d in row["distributions"]), None
    )


def install_command(manager: str, package: str) -> str | None:
    """Gives the template that installs a package, or None if this manager lacks it."""
    data = read("packages.toml")
    row = data["managers"][manager]
    names = data["packages"][package].get(row.get("names_from", manager))
    return str(row["install"]).replace("{packages}", names) if names else None
