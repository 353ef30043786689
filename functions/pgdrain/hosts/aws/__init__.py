"""SQS, Secrets Manager and CloudWatch."""
