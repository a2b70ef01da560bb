"""default_model.py FOLDER: prints the model for `make run` to use when it is given none.

That is the real one if it can be had, and otherwise one of random weights, written to FOLDER.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "generate/text"))

import hub
from files import RefusalError
from toy_checkpoint import write_toy_checkpoint

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetch_default_model() -> Path:
    folder = hub.fetch_settings(DEFAULT_MODEL)
    hub.fetch_weights(DEFAULT_MODEL, folder)
    return folder


def main(spare: Path) -> None:
    try:
        print(fetch_default_model())
    except hub.UnreachableError as error:
        print(f"make run: {error}.", file=sys.stderr)
        print("make run: using random weights instead; the text is not language.", file=sys.stderr)
        spare.mkdir(exist_ok=True)
        print(write_toy_checkpoint(spare))
    except RefusalError as error:
        sys.exit(f"make run: {error}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
