"""Recording a function, and deciding on each call whether its recording still holds."""
