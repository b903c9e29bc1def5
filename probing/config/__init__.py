"""From HOCON files and overrides to a validated experiment."""
