import pytest
from botocore.exceptions import ClientError
from botocore.stub import Stubber

from gpuyard.stacks.eks.clients import Clients
from gpuyard.stacks.eks.sweep.listing import STAGES


def test_a_role_that_cannot_list_file_systems_does_not_report_that_there_are_none():
    aws, lister = Clients("us-east-2"), next(stage["file system"] for stage in STAGES if "file system" in stage)
    with Stubber(aws("fsx")) as fsx:
        fsx.add_client_error("describe_file_systems", "AccessDeniedException")
        with pytest.raises(ClientError, match="AccessDenied"):
            list(lister(aws))
