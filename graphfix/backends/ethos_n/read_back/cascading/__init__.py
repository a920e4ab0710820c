"""The output of the cascading compiler in driver 25.03: four queues of register values, stripe by stripe."""
