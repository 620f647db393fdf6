"""A trial is a run that is simulated or cut short. It must leave earlier files as they were."""
