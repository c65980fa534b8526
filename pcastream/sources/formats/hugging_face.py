"""The folders that `save_to_disk` of Hugging Face's datasets writes. Other Arrow files in them are caches."""

import json
from collections.abc import Iterator

from pcastream.errors import SourceError, listed, quoted
from pcastream.sources.storage.location import Location
from pcastream.sources.storage.policy import PathPolicy

Files = Iterator[tuple[Location, dict[str, str | None]]]


def _listed_in(folder: Location, file: str, key: str) -> list[str]:
    try:
        items = json.loads(bytes(folder.read(file)))[key]
        return [f"{folder.name.rstrip('/')}/{item['filename'] if isinstance(item, dict) else item}" for item in items]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise SourceError(f"{quoted((folder / file).name)} is damaged. Save the dataset again.") from error


def dataset_files(folder: Location, paths: PathPolicy) -> Files:
    for location in map(paths.locate, _listed_in(folder, "state.json", "_data_files")):
        if not location.stat():
            raise SourceError(f"{quoted(location.name)} is absent from its dataset. Save the dataset again.")
        yield location, {}


def only_split(folder: Location, paths: PathPolicy) -> Files:
    if len(splits := _listed_in(folder, "dataset_dict.json", "splits")) != 1:
        raise SourceError(f"{quoted(folder.name)} has several splits. Give one, or a list of them: {listed(splits)}.")
    return dataset_files(paths.locate(splits[0]), paths)
