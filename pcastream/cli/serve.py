"""The command that starts the service."""

import pkgutil

import click


@click.command()
@click.option("--data", metavar="ROOT", multiple=True, help="A folder or URL to read under. Default: ./data.")
@click.option("--host", default="127.0.0.1", show_default=True, help="A public address needs PCASTREAM_API_KEY.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--workers", type=click.IntRange(1), default=1, show_default=True, help="Server processes.")
def serve(data: tuple[str, ...], host: str, port: int, workers: int) -> None:
    """Serve the HTTP API and the web page. PCASTREAM_* variables hold the other settings."""
    # Found by name, so that the library does not depend on the service.
    pkgutil.resolve_name("pcastream_service.server:serve")(data, host, port, workers)
