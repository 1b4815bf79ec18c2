"""The features of the catalog that we export onto, inferred from its files since it has no release number."""

from gpuyard.recipes.catalog import ROOT, Catalog, Overlay
from gpuyard.recipes.criteria import Criteria
from gpuyard.recipes.matching import applied_overlays, chain
from gpuyard.recipes.schema import API_VERSIONS
from gpuyard.support.yaml_reader import read_mapping

# AICR v0.11.1 accepts these in a query, though it has overlays for only two.
_FIRST_ACCELERATORS = ("h100", "gb200", "b200", "a100", "l40")


class ExportTarget:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        root = catalog.overlays[ROOT].file
        self.api_version: str = read_mapping(root, str(root)).get("apiVersion") or API_VERSIONS[0]
        self.is_first_format = self.api_version == API_VERSIONS[0]
        specs = [item.spec for item in (*catalog.overlays.values(), *catalog.mixins.values())]
        refs = [ref for spec in specs for ref in spec.get("componentRefs", [])]
        self.has_pre_manifests = not self.is_first_format or any("preManifestFiles" in ref for ref in refs)
        phases = [phase for item in catalog.overlays.values() for phase in item.spec.get("validation", {}).values()]
        self.checks = {check for phase in phases for check in phase.get("checks", [])}

    def named(self, field: str) -> set[str]:
        return {
            criteria[field] for item in self.catalog.overlays.values() if field in (criteria := item.criteria or {})
        }

    def accepts(self, accelerator: str) -> bool:
        """Later formats let external data add criteria values."""
        return not self.is_first_format or accelerator in {*_FIRST_ACCELERATORS, *self.named("accelerator")}

    def parent_for(self, query: Criteria) -> str:
        """The target's most specific overlay for the query's service, so that our overlay always merges after it."""
        own = [item.name for item in applied_overlays(self.catalog, query) if "service" in (item.criteria or {})]
        return own[-1] if own else ROOT

    def set_by_mixins(self, query: Criteria) -> set[str]:
        """The constraints that a mixin may bring to a query at least this specific. No overlay may set them too."""
        beside = (
            item
            for item in self.catalog.overlays.values()
            if item.criteria and all(query.get(key, value) == value for key, value in item.criteria.items())
        )
        names = {name for item in beside for link in chain(self.catalog, item) for name in link.spec.get("mixins", [])}
        mixins = (mixin for name, mixin in self.catalog.mixins.items() if name in names)
        return {constraint["name"] for mixin in mixins for constraint in mixin.spec.get("constraints", [])}

    def platform_overlays(self, query: Criteria) -> list[Overlay]:
        """The target's overlays that set up the query's platform on the query's service, for any accelerator."""
        wanted = {"service": query["service"], "platform": query.get("platform")}.items()
        found = [item for item in self.catalog.overlays.values() if wanted <= (item.criteria or {}).items()]
        return sorted(found, key=lambda item: item.name)
