"""Find testbeds in an AWS account by their tags, and delete them."""
