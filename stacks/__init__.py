"""The Pulumi program: config, recipe, cluster, platform, pools, gates."""
