"""Read and judge the output of nccl-tests."""
