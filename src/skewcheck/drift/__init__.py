"""Two sides whose rows are not paired: whether they are one population, by our tests or Evidently's."""
