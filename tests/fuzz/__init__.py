"""Coverage-guided fuzzing: `nox -s fuzz`. The targets are plain functions, and need no atheris."""
