"""The auditor's page: its facts, what they mean in plain words, and the HTML."""
