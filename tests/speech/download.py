"""Fetch the models of these tests, which run without a network: python -m tests.speech.download"""

from examples.speech.models import Piper, Whisper

WHISPER = "openai/whisper-tiny"
AGENT_VOICE, CALLER_VOICE = "en_US-ljspeech-medium", "en_US-john-medium"

if __name__ == "__main__":
    Whisper(WHISPER, "en")
    Piper(AGENT_VOICE)
    Piper(CALLER_VOICE)
