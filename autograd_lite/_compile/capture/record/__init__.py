"""Recording a pure call, and replaying it behind a guard."""
