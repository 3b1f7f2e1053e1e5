"""The planner for approximate networks. docs/approximate.md has the method."""
