"""The one configuration of Jinja, for every page that Paraph writes."""

from jinja2 import Environment, PackageLoader, StrictUndefined


def create_environment(package: str, directory: str = "templates") -> Environment:
    """Return an environment for a package's templates. It escapes every value, and refuses an undefined name."""
    return Environment(
        loader=PackageLoader(package, directory),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
