"""Large batches on Ray Data. See docs/batches.md."""

from importlib.util import find_spec

from facerecon.errors import MissingExtraError

# Ray reads its settings when it is imported, so that is left to `session`.
if _missing := [name for name in ("ray", "pyarrow", "pandas") if not find_spec(name)]:
    raise MissingExtraError(
        f'large batches need {_missing[0]}: run pip install ".[ray]" in facerecon\'s folder'
    )
