import pytest
from botocore.exceptions import ClientError
from botocore.stub import Stubber

from gpuyard.stacks.eks.clients import Clients
from gpuyard.stacks.eks.sweep.listing import STAGES


def test_a_role_with_no_rights_in_fsx_can_still_sweep_but_no_other_error_is_hidden():
    aws, lister = Clients("us-east-2"), next(stage["file system"] for stage in STAGES if "file system" in stage)
    with Stubber(aws("fsx")) as fsx:
        fsx.add_client_error("describe_file_systems", "AccessDeniedException")
        fsx.add_client_error("describe_file_systems", "InternalServerError")
        assert list(lister(aws)) == []
        with pytest.raises(ClientError):
            list(lister(aws))
