"""Networks that go beyond plain message passing."""
