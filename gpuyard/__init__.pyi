# The public names. docs/python-api.md describes each one.
from .clouds.definition import CloudDefinition as CloudDefinition
from .clouds.hardware import InstanceType as InstanceType, Interface as Interface
from .clouds.registry import INSTANCE_TYPES as INSTANCE_TYPES, PROFILES as PROFILES
from .components.aws.cluster import Cluster as Cluster, ClusterArgs as ClusterArgs
from .components.aws.gpu_pool import GpuPool as GpuPool
from .components.aws.gpu_pool_args import Capacity as Capacity, GpuPoolArgs as GpuPoolArgs
from .components.aws.network import Network as Network, NetworkArgs as NetworkArgs
from .components.aws.roles import RoleRules as RoleRules
from .components.kubernetes.gate import Gate as Gate, GateArgs as GateArgs
from .components.kubernetes.platform import Platform as Platform, PlatformArgs as PlatformArgs
from .components.remembered import Choice as Choice, Remembered as Remembered
from .errors import InputError as InputError
from .fabric.profile import FabricProfile as FabricProfile
from .kube.kubeconfig import load_kubeconfig as load_kubeconfig
from .recipes.installation import Step as Step
from .recipes.preconditions import Fact as Fact
from .stacks.config.instance_types import choose_instance_type as choose_instance_type
from .stacks.config.loading import Stack as Stack
from .stacks.config.model import PoolConfig as PoolConfig, StackConfig as StackConfig
from .stacks.config.section import setting as setting
from .stacks.contract.cloud import (
    Cloud as Cloud,
    ClusterHandle as ClusterHandle,
    PoolHandle as PoolHandle,
    PoolPlan as PoolPlan,
)
from .stacks.contract.doctor import Finding as Finding, Preflight as Preflight
from .stacks.contract.sweep import Sweeper as Sweeper, SweepReport as SweepReport, SweepScope as SweepScope
from .stacks.program import Built as Built, run as run
from .validation.model.spec import (
    GateSpec as GateSpec,
    Hardware as Hardware,
    Published as Published,
    Threshold as Threshold,
)
from .validation.model.verdict import Verdict as Verdict

__version__: str
