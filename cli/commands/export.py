"""`perfdive export`: write the loaded dataset as Parquet or CSV."""

from argparse import Namespace

from perfdive.cli.options import create_options, load_dataset
from perfdive.cli.output import print_warnings
from perfdive.loaders.export import export


def run_export(arguments: Namespace) -> int:
    data = load_dataset(arguments)
    create_options(arguments, data)  # rejects an unknown --baseline or --event
    export(data, arguments.output, overwrite=arguments.force)
    print_warnings(data)
    return 0
