"""How a person is asked. A channel talks, and never decides."""
