"""What a user chooses: options, plans, settings files and plug-ins."""
