"""Where ops come from. Each folder is one provider, and has a provider.toml."""
