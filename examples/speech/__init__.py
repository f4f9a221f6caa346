"""The parts of speech_agent.py."""
