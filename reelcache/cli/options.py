"""Options that several commands take."""

from typing import Annotated

from typer import Argument, Option

Device = Annotated[str, Option(metavar="auto|cpu|cuda[:N]", help="auto takes a GPU when there is one.")]
Weights = Annotated[
    list[str] | None,
    Option(metavar="NAME=PATH|random", help="A feature's weights file, or seeded random weights for timing."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an output that this command did not make, or that holds more.")
]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")]
StoreArgument = Annotated[str, Argument(metavar="STORE", help="A live store, a packed .h5 or .zarr, or a URL.")]
LiveStore = Annotated[str, Argument(metavar="STORE", help="A live store's folder, or s3://BUCKET/PREFIX.")]
FeatureName = Annotated[str, Option(metavar="NAME", help="The feature's name.")]
IdMap = Annotated[str | None, Option(metavar="FILE", help="Two columns that pair the files' ids with the items'.")]
