"""Read the files of the charts that we pin, from the reference data."""

import yaml

from gpuyard.recipes.catalog import Catalog
from gpuyard.support.trees import merged

OURS = Catalog()


def load(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


def chart_folder(reference, component):
    helm = OURS.registry[component]["helm"]
    return reference / "charts" / f"{helm['defaultChart']}-{helm['defaultVersion']}"


def chart_defaults(reference, component):
    """With those of its subcharts. A chart of CRDs alone has none."""
    folder, defaults = chart_folder(reference, component), {}
    assert (folder / "Chart.yaml").exists(), f"the reference data lacks {folder.name}"
    for file in folder.glob("*.values.yaml"):
        defaults[file.name.removesuffix(".values.yaml")] = load(file)
    own = load(folder / "values.yaml") if (folder / "values.yaml").exists() else None
    return merged(defaults, own or {})
