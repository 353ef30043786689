"""From a policy and a cutoff to checked, frozen ranges."""
