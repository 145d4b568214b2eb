"""What the commands share: options, argument types, output, progress and logging. It imports no command or feature."""
