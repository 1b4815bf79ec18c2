"""The images that a stack's gates pull, before any mirror, from its config alone."""

from gpuyard.clouds.registry import default_instance_type, profile_for
from gpuyard.stacks.config.instance_types import known_instance_types
from gpuyard.stacks.config.model import StackConfig
from gpuyard.validation.model.spec import DCGM_IMAGE


def gate_images(config: StackConfig) -> set[str]:
    recipe, validation, known = config.recipe, config.validation, known_instance_types(config)
    images = {DCGM_IMAGE} if validation.dcgm_level else set()
    for pool in config.pools.values():
        hardware = known.get(pool.instance_type or "") or default_instance_type(recipe.service, recipe.accelerator)
        profile = profile_for(hardware, recipe.service, pool.fabric.profile)
        images.add(validation.image or pool.fabric.image or profile.image)
    return images
