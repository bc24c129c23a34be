"""All that runs outside the containers: config, plan, store, step runner and images. It imports no ML package."""
