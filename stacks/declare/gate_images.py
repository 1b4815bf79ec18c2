"""The images that a stack's gates pull, before any mirror, from its config alone."""

from gpuyard.clouds.registry import profile_for
from gpuyard.stacks.config.instance_types import presumed_instance_type
from gpuyard.stacks.config.model import StackConfig
from gpuyard.validation.model.spec import DCGM_IMAGE


def gate_images(config: StackConfig) -> set[str]:
    recipe, validation = config.recipe, config.validation
    images = {DCGM_IMAGE} if validation.dcgm_level else set()
    for name, pool in config.pools.items():
        profile = profile_for(presumed_instance_type(config, name), recipe.service, pool.fabric.profile)
        images.add(validation.image or pool.fabric.image or profile.image)
    return images
