"""Where pgdrain runs: in Lambda beside SQS, or in one process of its own."""
