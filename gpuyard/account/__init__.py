"""Direct calls to an AWS account, with boto3."""
