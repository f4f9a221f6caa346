"""The synchronous work on sound. It needs the extra ``av``."""
